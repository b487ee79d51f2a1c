//! Confounders, and what the terminal and `compare` say of them.
