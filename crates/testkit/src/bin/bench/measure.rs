//! Times processes from the outside. It reads `/proc`, and so needs Linux.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use testkit::memory_mb;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mb: f64,
}

/// Two neighbouring fields of a process's `stat`, counted from its state: the time in user and in kernel mode.
fn seconds_in(process: &str, field: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    fields.skip(field).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0
}

pub fn cpu_seconds(process: u32) -> f64 {
    seconds_in(&process.to_string(), 11)
}

/// The processor time of all the children that we have waited for.
fn children_cpu() -> f64 {
    seconds_in("self", 13)
}

/// Runs it with its output going to the null device.
pub fn measure(command: &mut Command) -> Cost {
    measure_logged(command).0
}

/// Also returns its standard error.
pub fn measure_logged(command: &mut Command) -> (Cost, String) {
    measure_with(command.stdout(Stdio::null()), |_| {})
}

/// `meanwhile` runs right after the start.
pub fn measure_with(command: &mut Command, meanwhile: impl FnOnce(&mut Child)) -> (Cost, String) {
    let log = tempfile::NamedTempFile::new().expect("a log file");
    let cpu_before = children_cpu();
    let started = Instant::now();
    let ended = AtomicBool::new(false);
    let mut child = command.stderr(log.reopen().expect("a log file")).spawn().expect("the program runs");
    let process = child.id();
    std::thread::scope(|threads| {
        let watcher = threads.spawn(|| {
            let samples = std::iter::repeat_with(|| {
                memory_mb(process, "VmHWM").inspect(|_| std::thread::sleep(Duration::from_millis(10)))
            });
            samples.take_while(|_| !ended.load(Relaxed)).flatten().fold(0.0, f64::max)
        });
        meanwhile(&mut child);
        let status = child.wait().expect("a child");
        let seconds = started.elapsed().as_secs_f64();
        ended.store(true, Relaxed);
        let log = fs::read_to_string(&log).unwrap_or_default();
        assert!(status.success(), "{command:?} failed:\n{log}");
        (Cost { seconds, cpu_seconds: children_cpu() - cpu_before, peak_mb: watcher.join().expect("no panic") }, log)
    })
}

/// For work that is done in this process.
pub fn time(work: impl FnOnce()) -> Cost {
    let started = Instant::now();
    work();
    Cost { seconds: started.elapsed().as_secs_f64(), cpu_seconds: f64::NAN, peak_mb: f64::NAN }
}

/// The median of each figure.
pub fn median(costs: &[Cost]) -> Cost {
    let of = |figure: fn(&Cost) -> f64| {
        let mut values: Vec<_> = costs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Cost {
        seconds: of(|cost| cost.seconds),
        cpu_seconds: of(|cost| cost.cpu_seconds),
        peak_mb: of(|cost| cost.peak_mb),
    }
}
