//! Repeated splits, the permutation test and `--search`.
