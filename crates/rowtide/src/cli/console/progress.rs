//! Bars on a terminal, and plain lines elsewhere.

use super::{BARS, is_watched};
use crate::api::status::{Phase, Report, Status};
use crate::util::Periodic;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use rowtide_core::TableName;
use rowtide_core::capture::CopyStatus;
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

const BAR_INTERVAL: Duration = Duration::from_millis(200);
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// How many snapshots are shown. The others wait their turn anyway.
const MAX_SHOWN: usize = 8;

/// Shows progress until the result is dropped. There are no bars if data goes to the same terminal.
pub fn show_progress(status: Arc<Status>, data_on_stdout: bool) -> Periodic {
    let bars = is_watched() && !(data_on_stdout && std::io::stdout().is_terminal());
    let mut view = View { summary: bars.then(|| BARS.add(ProgressBar::new_spinner())), ..View::default() };
    Periodic::start(if bars { BAR_INTERVAL } else { LINE_INTERVAL }, move |is_last| match is_last {
        false => view.show(&status.report()),
        true => view
            .copies
            .values()
            .filter_map(|copy| copy.bar.as_ref())
            .chain(&view.summary)
            .for_each(ProgressBar::finish_and_clear),
    })
}

/// A count's growth a second, over the last few seconds.
#[derive(Default)]
struct Rate(std::collections::VecDeque<(Instant, u64)>);

impl Rate {
    /// Adds a reading, and returns the rate once there are two.
    fn update(&mut self, count: u64) -> Option<u64> {
        self.0.push_back((Instant::now(), count));
        while self.0.len() > 2 && self.0[1].0.elapsed() > Duration::from_secs(3) {
            self.0.pop_front();
        }
        let (since, from) = self.0[0];
        (self.0.len() > 1).then(|| (count.saturating_sub(from) as f64 / since.elapsed().as_secs_f64()).ceil() as u64)
    }
}

/// The display of one table's snapshot.
#[derive(Default)]
struct CopyView {
    rate: Rate,
    bar: Option<ProgressBar>,
}

/// All that is shown: a line for each snapshot, and a summary.
#[derive(Default)]
struct View {
    /// `None` when there are no bars.
    summary: Option<ProgressBar>,
    copies: BTreeMap<TableName, CopyView>,
    rate: Rate,
    /// Without bars, the summary is logged only when this count has changed.
    last_written: u64,
}

impl View {
    fn show(&mut self, report: &Report) {
        let written = report.written;
        let shown = &report.copies[..report.copies.len().min(MAX_SHOWN)];
        for (_, ended) in self.copies.extract_if(.., |name, _| !shown.iter().any(|copy| copy.name == *name)) {
            if let Some(bar) = &ended.bar {
                bar.finish_and_clear();
                BARS.remove(bar);
            }
        }
        shown.iter().for_each(|copy| self.show_copy(copy));
        let mut parts = vec![format!("{} changes written", HumanCount(written))];
        parts.extend(self.rate.update(written).map(|rate| format!("{}/s", HumanCount(rate))));
        parts.extend(report.lag_seconds.map(|lag| format!("lag {lag:.1} s")));
        parts.extend(matches!(report.phase, Phase::Standby | Phase::Waiting).then(|| report.phase.name()));
        parts.extend(
            (report.copies.len() > MAX_SHOWN)
                .then(|| format!("{} more tables to copy", report.copies.len() - MAX_SHOWN)),
        );
        match &self.summary {
            Some(summary) => {
                summary.set_message(parts.join(", "));
                summary.tick();
            }
            None if std::mem::replace(&mut self.last_written, written) != written => log::info!("{}", parts.join(", ")),
            None => {}
        }
    }

    fn show_copy(&mut self, copy: &CopyStatus) {
        let view = self.copies.entry(copy.name.clone()).or_default();
        let total = copy.estimated_rows.max(copy.rows);
        let mut text = format!("{} of about {} rows", HumanCount(copy.rows), HumanCount(total));
        if let Some(rate) = view.rate.update(copy.rows).filter(|rate| *rate > 0) {
            let left = HumanDuration(Duration::from_secs((total - copy.rows).div_ceil(rate)));
            text += &format!(", {}/s, {left:#} left", HumanCount(rate));
        }
        let Some(summary) = &self.summary else {
            return log::info!("{}: {text}", copy.name);
        };
        let bar = view.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix:16!} {bar:12.cyan/blue} {wide_msg}");
            let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            BARS.insert_before(summary, bar.with_prefix(copy.name.table.escape_debug().to_string()))
        });
        bar.set_length(total.max(1));
        bar.set_position(copy.rows);
        bar.set_message(text);
    }
}
