//! Named thread pools that drain on shutdown and account for every task.
