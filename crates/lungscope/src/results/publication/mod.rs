//! What a paper needs beside the metrics, following TRIPOD+AI and CLAIM.
//!
//! | Part | File |
//! |---|---|
//! | The methods section, to which each head adds its own paragraph | `methods/` |
//! | The flow diagram of cases | `flow` |
//! | A cohort's characteristics, and Table 1 | `profile`, `table_one` |
//! | What an external test takes from the model's run folder | `development` |

pub(crate) mod development;
pub(crate) mod flow;
pub(crate) mod methods;
pub(crate) mod profile;
pub(crate) mod table_one;

use std::path::Path;

use lungscope_report::Methods;

use crate::base::error::Result;
use crate::base::files;

pub(super) const METHODS_FILE: &str = "methods.txt";

/// Writes the methods section as plain text. If there is none, that of any earlier results is removed.
pub(crate) fn write_methods(folder: &Path, methods: &Methods) -> Result<()> {
    let path = folder.join(METHODS_FILE);
    if methods.paragraphs.is_empty() {
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    files::write(&path, methods.to_string())
}
