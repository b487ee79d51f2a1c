//! Brings a file to the disk, going on from wherever an earlier attempt or run had got to.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::SIZE_LIMIT_MB;
use super::request::{Failure, Transfer, request};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files::{self, Lock};
use crate::encoder::cache;

/// In a row that bring nothing new.
const ATTEMPTS: u32 = 5;
/// It doubles with each attempt, unless the server names a time.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A whole file in the cache's folder of downloads. It is deleted with this, unless it has been moved.
pub(crate) struct Download {
    pub path: PathBuf,
    pub sha256: String,
    _lock: Lock,
}

impl Drop for Download {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

/// Fetches the first of some `files` of the model `id` that exists and `is_right`.
///
/// Fails with the cause and the `remedy`, which tells how to do without the network.
pub(crate) fn download(
    id: &str,
    files: &[&str],
    is_right: impl Fn(&Download) -> bool,
    remedy: &str,
    context: &Context,
) -> Result<Download> {
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let hub = format!("{}/", hub.trim_end_matches('/'));
    let url = |file: &str| format!("{hub}{id}/resolve/main/{file}");
    let mut first_failure = None;
    for &file in files {
        let failure = match fetch(&url(file), &hub, &format!("Downloading {file} of {id}"), context) {
            Ok(download) if is_right(&download) => return Ok(download),
            Ok(_) => Failure::Wrong,
            Err(Failure::Missing) => continue,
            Err(Failure::Disk(error)) => return Err(error),
            Err(failure) => failure,
        };
        let may_go_on = matches!(failure, Failure::Wrong);
        first_failure.get_or_insert((file, failure));
        if !may_go_on {
            break;
        }
    }
    let (file, failure) = first_failure.unwrap_or((files[0], Failure::Missing));
    Err(Error::Request(format!("{} cannot be fetched: {failure}. {remedy}", url(file))))
}

fn fetch(url: &str, hub: &str, title: &str, context: &Context) -> Result<Download, Failure> {
    let path = context.cache.join("downloads").join(files::name_for(url));
    let lock = Lock::file_once_released(&path, context)?;
    let length = || fs::metadata(&path).map_or(0, |part| part.len());
    let mut longest = length();
    let mut failures = 0;
    loop {
        let transfer = request(url, hub, length());
        let failure = match transfer.and_then(|transfer| receive(transfer, &path, title, context)) {
            Ok(sha256) => return Ok(Download { path, sha256, _lock: lock }),
            Err(failure) => failure,
        };
        failures = if length() > longest { 1 } else { failures + 1 };
        longest = longest.max(length());
        let usual_pause = FIRST_PAUSE * 2_u32.pow(failures - 1);
        let pause = match failure {
            _ if failures == ATTEMPTS => return Err(failure),
            Failure::Status { status: 429 | 500..=599, retry_after, .. } => retry_after.unwrap_or(usual_pause),
            Failure::Broken { .. } => usual_pause,
            // A host that has sent a part may be back soon.
            Failure::Network { .. } if longest > 0 => usual_pause,
            // The part that was here may have been of an older file.
            Failure::WrongHash if failures == 1 => Duration::ZERO,
            _ => return Err(failure),
        };
        context.progress.note(&format!("{title}: {failure}. Trying again."));
        let until = Instant::now() + pause.min(LONGEST_PAUSE);
        while Instant::now() < until {
            thread::sleep(FIRST_PAUSE / 5);
            // This is where a job can be stopped.
            context.progress.advance(0);
        }
    }
}

/// Completes the file at `path`, and gives its hash. What cannot be checked or is wrong is not left there.
fn receive(transfer: Transfer, path: &Path, title: &str, context: &Context) -> Result<String, Failure> {
    let Transfer { body, host, start, sha256: stated } = transfer;
    // The job that this one waited for may have brought it.
    if let Some(sha256) = &stated
        && let Some(kept) = cache::paths(sha256, context)
            .iter()
            .find(|kept| files::sha256_of_file(kept).is_ok_and(|own| own == *sha256))
    {
        fs::copy(kept, path).writing(path)?;
        return Ok(sha256.clone());
    }
    let length = start + body.content_length().unwrap_or(0);
    if length > SIZE_LIMIT_MB << 20 {
        return Err(Failure::TooLarge);
    }
    files::check_space(&context.cache, length - start)?;
    // Without a hash, nothing would show that the two parts of a resumed file are of different versions.
    let part = if stated.is_some() { path.into() } else { path.with_extension("unchecked") };
    let received = context.stage(title, length, || {
        let mut file = File::options().create(true).append(true).open(&part).writing(&part)?;
        file.set_len(start).writing(&part)?;
        context.progress.advance(start);
        let mut body = body.into_reader().take((SIZE_LIMIT_MB << 20) - start);
        let mut buffer = vec![0; 1 << 20];
        while let count @ 1.. = body.read(&mut buffer).map_err(|cause| Failure::Broken { host: host.clone(), cause })? {
            file.write_all(&buffer[..count]).writing(&part)?;
            context.progress.advance(count as u64);
        }
        file.sync_data().and_then(|()| fs::rename(&part, path)).writing(path)?;
        Ok(files::sha256_of_file(path)?)
    });
    match (received, stated) {
        (Ok(sha256), Some(stated)) if sha256 == stated => Ok(sha256),
        (Ok(sha256), None) if start == 0 => Ok(sha256),
        (Ok(_), _) => {
            fs::remove_file(path).writing(path)?;
            Err(Failure::WrongHash)
        }
        (Err(failure), _) => {
            fs::remove_file(path.with_extension("unchecked")).ok();
            Err(failure)
        }
    }
}
