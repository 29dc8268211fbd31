//! The progress bar of an index build.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion_index::{Progress, Stage};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const TEMPLATE: &str = "{msg} [{wide_bar}] {percent:>3}% {elapsed}";

/// Draws on standard error if that is a terminal, from the first report until it is dropped.
#[derive(Default)]
pub struct BuildBar(Arc<OnceLock<ProgressBar>>);

/// Creates the bar. That takes longer than a lookup, so it waits for the first report.
fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
}

impl BuildBar {
    /// Returns a progress callback. Reading fills the first half of the bar, and writing the second.
    pub fn listener(&self) -> impl Fn(Progress) + Send + Sync + 'static {
        const HALF: u64 = 1_000;
        let bar = Arc::downgrade(&self.0);
        move |progress| {
            let Some(bar) = bar.upgrade().map(|bar| bar.get_or_init(new_bar).clone()).filter(|bar| !bar.is_finished())
            else {
                return;
            };
            if bar.length().is_none() {
                bar.set_length(2 * HALF);
                // The clock goes on through the sort, which reports nothing.
                bar.enable_steady_tick(Duration::from_millis(200));
            }
            let (verb, start) = match progress.stage {
                Stage::Reading if progress.done >= progress.total => ("sorting", 0),
                Stage::Reading => ("reading", 0),
                _ => ("writing", HALF),
            };
            let position = start + HALF * progress.done / progress.total.max(1);
            if position >= bar.position() {
                bar.set_position(position);
                bar.set_message(format!("{}: {verb}", progress.index));
            }
        }
    }
}

impl Drop for BuildBar {
    fn drop(&mut self) {
        if let Some(bar) = self.0.get() {
            bar.finish_and_clear();
        }
    }
}
