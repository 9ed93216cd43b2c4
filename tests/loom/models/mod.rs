//! The races that the engine's protocols are there to win.

mod options;
mod shutdown;
mod waits;
mod workers;

macro_rules! named {
    ($($model:path,)*) => { &[$((stringify!($model), $model)),*] };
}

pub(crate) const ALL: &[(&str, fn())] = named![
    workers::a_worker_that_is_falling_asleep_is_woken,
    workers::a_task_behind_a_blocked_one_gets_a_thread,
    workers::a_spinning_worker_that_takes_one_task_calls_a_thread_for_the_next,
    workers::the_watcher_takes_over_from_a_solo_worker_that_blocks,
    workers::tasks_that_end_elsewhere_do_not_hide_a_blocked_solo_worker,
    workers::a_solo_worker_that_falls_asleep_leaves_no_task_to_a_watcher,
    workers::a_worker_that_retires_strands_no_task,
    workers::a_pool_that_can_get_no_more_threads_runs_a_task_or_refuses_it,
    workers::callers_who_race_to_start_the_first_thread_keep_the_limit,
    workers::a_producer_that_stalls_in_the_inbox_holds_up_no_worker,
    waits::a_producer_that_waits_for_room_is_woken,
    waits::a_worker_offers_room_before_it_starts_its_next_task,
    waits::tasks_that_wait_for_room_in_each_others_pools_go_on,
    waits::a_join_that_closes_a_circle_lets_the_other_waiter_in,
    waits::a_task_that_joins_a_later_one_of_its_key_withdraws_it,
    shutdown::a_submit_that_races_the_close_is_run_or_handed_back,
    shutdown::all_is_not_quiet_while_a_follow_up_is_on_its_way,
    shutdown::no_queued_task_starts_after_the_deadline,
    shutdown::a_handle_agrees_with_the_books_on_run_cancel_drop_or_abandon,
    options::a_key_passes_from_task_to_task_in_order,
    options::a_retry_that_races_the_deadline_runs_or_is_rescued,
    options::a_shutdown_waits_for_a_rescue_that_races_it,
    options::the_rescues_of_a_key_come_in_order_after_its_running_task,
];
