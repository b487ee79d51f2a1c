//! A report's plots and tables as files.
