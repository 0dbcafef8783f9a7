//! What went wrong in a trial and in which steps: first as data by which pairs can be grouped, and
//! then in words.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;

use crate::snapshot::{Damage, Delivery, Failure, Mechanism, Shape, Step, Trial, Way};
use crate::util::words;

/// Where in a trial something went wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    Alone(Way),
    Atomics,
    Signals,
    SingleReads,
    BothDirections(Way),
    Together(Way),
    Soak(Way),
    Step(Step),
}

/// What went wrong, without the details that differ from one test pattern to the next.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symptom {
    EveryWord(Shape),
    /// Another program's output shows only a few of the wrong words.
    Sample(Shape),
    SomeWords {
        shape: Shape,
        wrong: u64,
        of: u64,
        first_offset: u64,
    },
    FlippedBit {
        offset: u64,
    },
    Hang,
    /// The driver's message names the call, which the code alone does not.
    Error {
        code: Option<u32>,
        message: String,
    },
}

/// The steps that show one symptom, under each mechanism.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sites(BTreeMap<Mechanism, BTreeSet<Site>>);

/// The steps that gave wrong data.
pub(super) fn damages(trial: &Trial) -> impl Iterator<Item = (Site, &Damage)> {
    let transfers = deliveries(trial).filter_map(|(site, delivery)| match delivery {
        Delivery::Wrong(damage) => Some((site, damage)),
        _ => None,
    });
    transfers.chain(trial.latency_damage.iter().map(|damage| (Site::SingleReads, damage)))
}

/// The steps that gave no result.
pub(super) fn failures(trial: &Trial) -> impl Iterator<Item = (Site, &Failure)> {
    let transfers = deliveries(trial).filter_map(|(site, delivery)| match delivery {
        Delivery::Failed(failure) => Some((site, failure)),
        _ => None,
    });
    transfers
        .chain(trial.failed_step.iter().map(|failed| (Site::Step(failed.step), &failed.failure)))
}

/// The outcome of each step. A transfer that gives wrong data by itself is not listed again for
/// wrong data in the soak test.
fn deliveries(trial: &Trial) -> impl Iterator<Item = (Site, &Delivery)> {
    let groups = [
        (&trial.ways, Site::Alone as fn(Way) -> Site),
        (&trial.both_directions, Site::BothDirections),
        (&trial.together, Site::Together),
    ];
    let attempts = groups.into_iter().flat_map(|(attempts, site)| {
        attempts.iter().map(move |(&way, attempt)| (site(way), &attempt.delivery))
    });
    let is_new_failure = |way: &Way, soaked: &Delivery| {
        let alone = trial.ways.get(way).map(|attempt| &attempt.delivery);
        !matches!((alone, soaked), (Some(Delivery::Wrong(_)), Delivery::Wrong(_)))
    };
    let soaked = trial.soak.iter().flat_map(|soak| &soak.first_failures);
    let soaked = soaked.filter(move |(way, delivery)| is_new_failure(way, delivery));
    attempts
        .chain(trial.atomics.iter().map(|delivery| (Site::Atomics, delivery)))
        .chain(trial.signals.iter().map(|delivery| (Site::Signals, delivery)))
        .chain(soaked.map(|(&way, delivery)| (Site::Soak(way), delivery)))
}

impl Symptom {
    /// `buffer_words` is the number of words that were checked, unless `damage` has its own number.
    pub(super) fn of_damage(damage: &Damage, buffer_words: u64) -> Self {
        let Damage { shape, wrong_words: wrong, first_offset, expected, found, .. } = *damage;
        let of = damage.of_words.unwrap_or(buffer_words);
        if of == Damage::SAMPLE {
            Self::Sample(shape)
        } else if wrong == of {
            Self::EveryWord(shape)
        } else if shape == Shape::Garbage && wrong == 1 && (expected ^ found).count_ones() == 1 {
            Self::FlippedBit { offset: first_offset }
        } else {
            Self::SomeWords { shape, wrong, of, first_offset }
        }
    }

    pub(super) fn of_failure(failure: &Failure) -> Self {
        match failure {
            Failure::Hang { .. } => Self::Hang,
            Failure::Error { code, message } => {
                Self::Error { code: *code, message: message.clone() }
            }
        }
    }
}

impl Sites {
    pub(super) fn insert(&mut self, mechanism: Mechanism, site: Site) {
        self.0.entry(mechanism).or_default().insert(site);
    }

    /// Removes from the cross-process mechanisms the steps that also fail within one process. Such
    /// steps usually fail everywhere, and the finding says that only once.
    pub(super) fn without_repeats(mut self) -> Self {
        let within = self.0.get(&Mechanism::InProcess).cloned().unwrap_or_default();
        for mechanism in Mechanism::ACROSS_PROCESSES {
            self.0.entry(mechanism).and_modify(|sites| *sites = &*sites - &within);
        }
        self.0.retain(|_, sites| !sites.is_empty());
        self
    }
}

impl fmt::Display for Sites {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alike = self.0.iter().chunk_by(|&(_, sites)| sites);
        let phrases = alike.into_iter().map(|(sites, members)| {
            let mechanisms: Vec<Mechanism> = members.map(|(&mechanism, _)| mechanism).collect();
            match mechanisms[..] {
                [Mechanism::InProcess] => list(sites),
                _ => format!("{} {}", list(sites), words::list(mechanisms.into_iter().map(how))),
            }
        });
        write!(f, "{}", phrases.format("; "))
    }
}

/// The words for a mechanism that complete a phrase such as "it fails ...".
pub(super) fn how(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::InProcess => "within one process",
        Mechanism::ThroughHost => "through host memory",
        Mechanism::Ipc => "by legacy IPC",
        Mechanism::Export => "by cuMem export",
    }
}

/// `kernel read and copy write in the soak test`.
fn list(sites: &BTreeSet<Site>) -> String {
    let alike = sites.iter().map(|site| site.in_words()).chunk_by(|&(_, setting)| setting);
    let phrases = alike
        .into_iter()
        .map(|(setting, steps)| words::list(steps.map(|(step, _)| step)) + setting);
    phrases.collect::<Vec<String>>().join(", and ")
}

impl Site {
    /// The step, and the conditions under which it ran.
    fn in_words(self) -> (String, &'static str) {
        match self {
            Self::Alone(way) => (way.to_string(), ""),
            Self::Atomics => ("atomic add".into(), ""),
            Self::Signals => ("writing data and then a ready flag".into(), ""),
            Self::SingleReads => ("single reads".into(), ""),
            Self::BothDirections(way) => (way.to_string(), " in both directions at once"),
            Self::Together(way) => (way.to_string(), " on all GPUs at once"),
            Self::Soak(way) => (way.to_string(), " in the soak test"),
            Self::Step(step) => (step.to_string(), ""),
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let look = |shape: &Shape| match shape {
            Shape::AllOnes => "0xffffffff",
            Shape::Zeros => "zero",
            Shape::Untouched => "missing",
            Shape::Garbage => "garbage",
        };
        match self {
            Self::EveryWord(Shape::Untouched) => f.write_str("nothing arrives"),

            Self::EveryWord(shape) => write!(f, "every word is {}", look(shape)),
            Self::Sample(Shape::AllOnes) => {
                f.write_str("the wrong words are NaN, which is how 0xffffffff reads as a float")
            }
            Self::Sample(shape) => write!(f, "the wrong words are {}", look(shape)),
            Self::SomeWords { shape, wrong, of, first_offset } => {
                let look = look(shape);
                write!(f, "{wrong} of {of} words are {look}, the first at byte {first_offset}")
            }
            Self::FlippedBit { offset } => {
                write!(f, "one bit is flipped, in the word at byte {offset}")
            }
            Self::Hang => f.write_str("no answer before the timeout"),
            Self::Error { message, .. } => f.write_str(message),
        }
    }
}
