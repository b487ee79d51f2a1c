//! What a paper needs beside the metrics.
