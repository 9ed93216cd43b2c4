// The JDK's side of the benchmark. It reads a command a line, and answers with the cost.

import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;

public class Jdk {
    public static void main(String[] arguments) throws Exception {
        for (Scanner in = new Scanner(System.in); in.hasNext(); ) {
            System.out.println(switch (in.next()) {
                case "execute" -> execute(in.nextInt(), in.nextInt(), in.nextInt());
                case "submit" -> submit(in.nextInt(), in.nextInt());
                case "drain" -> drain(in.nextInt(), in.nextInt(), in.nextInt());
                default -> throw new IllegalArgumentException("unknown command");
            });
        }
    }

    static ThreadPoolExecutor start(int threads) {
        var pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(threads);
        pool.prestartAllCoreThreads();
        return pool;
    }

    static void stop(List<ThreadPoolExecutor> pools) throws InterruptedException {
        pools.forEach(ThreadPoolExecutor::shutdown);
        for (var pool : pools) pool.awaitTermination(1, TimeUnit.MINUTES);
    }

    /** Nanoseconds a task. */
    static double execute(int tasks, int producers, int threads) throws Exception {
        var pool = start(threads);
        var tally = new LongAdder();
        var crew = new ArrayList<Thread>();
        long began = System.nanoTime();
        for (int producer = 0; producer < producers; producer++) {
            crew.add(new Thread(() -> {
                for (int task = 0; task < tasks / producers; task++) pool.execute(tally::increment);
            }));
            crew.get(producer).start();
        }
        for (var producer : crew) producer.join();
        while (tally.sum() < tasks) LockSupport.parkNanos(20_000);
        long took = System.nanoTime() - began;
        stop(List.of(pool));
        return (double) took / tasks;
    }

    /** Nanoseconds a task, over 20 rounds of submitting all and then joining all. */
    static double submit(int tasks, int threads) throws Exception {
        var pool = start(threads);
        long began = System.nanoTime();
        for (int round = 0; round < 20; round++) {
            var futures = new ArrayList<Future<Integer>>(tasks);
            for (int task = 0; task < tasks; task++) {
                int value = task;
                futures.add(pool.submit(() -> value));
            }
            for (var future : futures) future.get();
        }
        long took = System.nanoTime() - began;
        stop(List.of(pool));
        return (double) took / tasks / 20;
    }

    /** Milliseconds in all. */
    static double drain(int count, int threads, int tasks) throws Exception {
        var pools = new ArrayList<ThreadPoolExecutor>();
        var gate = new CountDownLatch(1);
        var tally = new LongAdder();
        while (pools.size() < count) {
            var pool = start(threads);
            for (int thread = 0; thread < threads; thread++) pool.submit(() -> gate.await(1, TimeUnit.MINUTES));
            for (int task = 0; task < tasks; task++) pool.execute(tally::increment);
            pools.add(pool);
        }
        long began = System.nanoTime();
        gate.countDown();
        stop(pools);
        long took = System.nanoTime() - began;
        if (tally.sum() != (long) count * tasks) throw new AssertionError("tasks were lost");
        return took / 1e6;
    }
}
