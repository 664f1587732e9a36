//! Samples, and the rows that compare them.

use std::process::{Command, Stdio};
use std::time::Instant;

use crate::rig::Rig;

/// Times in milliseconds, or whatever else a row compares.
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        Samples(samples)
    }
}

impl Samples {
    pub fn of(count: usize, mut sample: impl FnMut() -> f64) -> Samples {
        (0..count).map(|_| sample()).collect()
    }

    /// Takes turns, so that a slow moment of the machine falls on all alike.
    pub fn in_turn<const N: usize>(
        count: usize,
        mut each: [&mut dyn FnMut() -> f64; N],
    ) -> [Samples; N] {
        let rounds: Vec<[f64; N]> = (0..count)
            .map(|_| each.each_mut().map(|sample| sample()))
            .collect();
        std::array::from_fn(|index| rounds.iter().map(|round| round[index]).collect())
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn p99(&self) -> f64 {
        self.0[(self.0.len() * 99).div_ceil(100) - 1]
    }
}

pub fn since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn time<T>(action: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _result = action();
    since(start)
}

/// A command with no shell around it and its output thrown away.
pub fn bare(rig: &Rig, line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    // By its path: otherwise the standard library forks this large process to search the child's PATH.
    let folders = rig.env["PATH"].split(':').map(std::path::Path::new);
    let mut command = rig.command(
        folders
            .map(|folder| folder.join(&words[0]))
            .find(|file| file.exists())
            .unwrap(),
    );
    command
        .args(&words[1..])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

pub fn time_command(rig: &Rig, line: &str) -> f64 {
    let mut command = bare(rig, line);
    time(|| assert!(command.status().unwrap().success(), "{line}"))
}

#[derive(Clone, Copy)]
pub enum Target {
    TimesLess(f64),
    AtMost(f64),
    None,
}

pub fn row(path: &str, ours: f64, baseline: (&str, f64), target: Target) {
    row_in("ms", path, ours, baseline, target);
}

pub fn row_in(unit: &str, path: &str, ours: f64, (name, baseline): (&str, f64), target: Target) {
    let number = |value: f64| {
        if value < 10.0 && value.fract() != 0.0 {
            format!("{value:.2}")
        } else {
            format!("{value:.0}")
        }
    };
    let (goal, met) = match target {
        Target::TimesLess(times) => (format!("{times}x less"), Some(baseline >= ours * times)),
        Target::AtMost(times) => (format!("at most {times}x"), Some(ours <= baseline * times)),
        Target::None => (String::new(), None),
    };
    let ratio = match target {
        _ if ours == 0.0 => String::new(),
        Target::TimesLess(_) | Target::None if ours * 2.0 < baseline => {
            format!("{:.0}x less", baseline / ours)
        }
        _ => format!("{:.2}x", ours / baseline),
    };
    let met = met.map_or("", |met| if met { "yes" } else { "**no**" });
    println!(
        "| {path} | {} {unit} | {name} | {} {unit} | {ratio} | {goal} | {met} |",
        number(ours),
        number(baseline)
    );
}
