//! `serve`: the viewer and the room screen.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use lungscope::{Context, Diagnose, Result};
use lungscope_server::{Review, ReviewPaths, Server, Watch};

use crate::arguments::{Extras, budget};
use crate::terminal::Terminal;
use crate::wording;

const ROOM_FOLDER: &str = "lungscope-room";

#[derive(Args)]
#[command(after_help = "Example: lungscope serve lungscope-demo")]
pub struct Serve {
    /// What diagnose, train, evaluate or demo wrote, or slides or scans [default: this folder, or with --watch lungscope-room]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// The model for new or watched slides, and for results whose model file has moved
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// Diagnose each slide once it is fully written to this folder, and show the result on the room screen
    #[arg(long, value_name = "DIR", requires = "model")]
    watch: Option<PathBuf>,
    /// Hide each case's answer, label and verdicts from a reader until they have given their own
    #[arg(long, conflicts_with = "watch")]
    blind: bool,
    /// The port on this machine [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Where slides or scans are now, if they have moved; with a CT model, also new scans to place a seed in
    #[arg(long, visible_alias = "scans", value_name = "INPUT")]
    slides: Vec<PathBuf>,
    /// Stop each watched slide within this time, such as 90s or 2m
    #[arg(long, value_name = "TIME", value_parser = budget, requires = "watch")]
    budget: Option<Duration>,
    /// A local copy of the weights of the model's encoder
    #[arg(long, value_name = "FILE", requires = "watch")]
    encoder: Option<String>,
    #[command(flatten)]
    extras: Extras,
}

impl Serve {
    /// Returns only if it cannot start.
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let Self { folder, model, watch, blind, port, slides, budget, encoder, extras } = self;
        lungscope_server::check_page()?;
        let server = Server::bind(port.unwrap_or(0))?;
        let folder = folder.unwrap_or_else(|| if watch.is_some() { ROOM_FOLDER } else { "." }.into());
        let watch = watch.zip(model.clone()).map(|(incoming, model)| {
            let job = Diagnose { model, budget, encoder, supplements: extras.into(), ..Diagnose::default() };
            Watch::new(incoming, folder.clone(), job, context)
        });
        let watch = watch.transpose()?;
        let mut review = Review::open(ReviewPaths { folder: folder.clone(), model, slides }, context)?;
        if watch.is_none() {
            review = review.with_bare_files()?;
            review.require_cases()?;
        }
        if blind {
            review = review.blind();
        }
        terminal.result(server.address());
        terminal.message(format_args!("Open that address in a browser to see {}. Ctrl+C stops.", folder.display()));
        let done = |diagnosis: Result<_>| match diagnosis {
            Ok(diagnosis) => terminal.result(wording::diagnosis(&diagnosis)),
            Err(error) => terminal.failure(&error),
        };
        match server.run(&review, watch.as_ref(), context, done)? {}
    }
}
