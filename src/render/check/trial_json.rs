//! The live test's results in the promised JSON. Each key and word is spelt out here, so that no
//! change to the snapshot's types can change them.

use serde_json::{Map, Value, json};

use crate::answers::check::{Pair, Verdict};
use crate::snapshot::{
    Attempt, Damage, Delivery, FailedStep, Failure, Mechanism, Shape, Skip, SkipReason, Soak,
    SoakTime, Step, Trial, Way,
};

pub(super) fn trial(trial: &Trial) -> Value {
    let present = |ways: Value| (ways != json!({})).then_some(ways);
    object([
        ("ways", present(by_way(&trial.ways, attempt))),
        ("together", present(by_way(&trial.together, attempt))),
        ("both_directions", present(by_way(&trial.both_directions, attempt))),
        ("atomics", trial.atomics.as_ref().map(delivery)),
        ("latency_ns", trial.latency_ns.map(Value::from)),
        ("latency_damage", trial.latency_damage.as_ref().map(damage)),
        ("soak", trial.soak.as_ref().map(soak)),
        ("mishap", trial.failed_step.as_ref().map(failed_step)),
        ("skipped", trial.skipped.as_ref().map(skip)),
    ])
}

/// The trial of each mechanism between processes, with a verdict of its own.
pub(super) fn across_processes(pair: &Pair) -> Value {
    let across = pair.trials().filter(|(mechanism, _)| *mechanism != Mechanism::InProcess);
    let entries = across.map(|(mechanism, tried)| {
        let verdict = Verdict::of(tried).to_string();
        (mechanism.name(), json!({ "verdict": verdict, "test": trial(tried) }))
    });
    entries.collect()
}

pub(super) fn soak_time(time: SoakTime) -> Value {
    json!({ "asked_seconds": time.asked_seconds, "seconds": time.seconds, "finished": time.finished })
}

pub(super) fn way(way: Way) -> &'static str {
    match way {
        Way::KernelRead => "kernel-read",
        Way::KernelWrite => "kernel-write",
        Way::CopyRead => "copy-read",
        Way::CopyWrite => "copy-write",
    }
}

/// An object of those members that have a value.
fn object<const N: usize>(members: [(&str, Option<Value>); N]) -> Value {
    let present = members.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    present.collect::<Map<String, Value>>().into()
}

fn by_way<'a, T: 'a>(
    results: impl IntoIterator<Item = (&'a Way, &'a T)>,
    to_json: fn(&T) -> Value,
) -> Value {
    results.into_iter().map(|(&key, result)| (way(key), to_json(result))).collect()
}

fn attempt(attempt: &Attempt) -> Value {
    let rate = attempt.gb_per_s.map(Value::from);
    object([("outcome", Some(delivery(&attempt.delivery))), ("gb_per_s", rate)])
}

fn delivery(delivery: &Delivery) -> Value {
    match delivery {
        Delivery::Ok => "ok".into(),
        Delivery::Wrong(wrong) => json!({ "wrong": damage(wrong) }),
        Delivery::Failed(failed) => json!({ "failed": failure(failed) }),
    }
}

fn damage(damage: &Damage) -> Value {
    let shape = match damage.shape {
        Shape::AllOnes => "all-ones",
        Shape::Zeros => "zeros",
        Shape::Untouched => "untouched",
        Shape::Garbage => "garbage",
    };
    object([
        ("shape", Some(shape.into())),
        ("wrong_words", Some(damage.wrong_words.into())),
        ("of_words", damage.of_words.map(Value::from)),
        ("first_offset", Some(damage.first_offset.into())),
        ("expected", Some(damage.expected.into())),
        ("found", Some(damage.found.into())),
        ("mirrored", Some(damage.mirrored.into())),
    ])
}

fn failure(failure: &Failure) -> Value {
    match failure {
        Failure::Hang { seconds } => json!({ "hang": { "seconds": seconds } }),
        Failure::Error { code, message } => {
            json!({ "error": { "code": code, "message": message } })
        }
    }
}

fn soak(soak: &Soak) -> Value {
    json!({
        "transfers": soak.transfers,
        "failures": soak.failures,
        "first_failures": by_way(&soak.first_failures, delivery),
    })
}

fn failed_step(failed: &FailedStep) -> Value {
    let step = match failed.step {
        Step::Open => "open",
        Step::EnablePeer => "enable-peer",
        Step::Latency => "latency",
        Step::DisablePeer => "disable-peer",
        Step::Fill => "fill",
        Step::ReadBack => "read-back",
        Step::Share => "share",
        Step::Map => "map",
        Step::Unmap => "unmap",
    };
    json!({ "step": step, "failure": failure(&failed.failure) })
}

fn skip(skip: &Skip) -> Value {
    let reason = match skip.reason {
        SkipReason::Busy => "busy",
        SkipReason::Hidden => "hidden",
        SkipReason::ExclusiveMode => "exclusive-mode",
        SkipReason::OutOfMemory => "out-of-memory",
        SkipReason::NoPtxCompiler => "no-ptx-compiler",
        SkipReason::ConfidentialComputing => "confidential-computing",
        SkipReason::Mig => "mig",
        SkipReason::NoCuda => "no-cuda",
        SkipReason::Unusable => "unusable",
        SkipReason::FailedControl => "failed-control",
        SkipReason::Wedged => "wedged",
        SkipReason::TooManyHangs => "too-many-hangs",
        SkipReason::Interrupted => "interrupted",
        SkipReason::NotRun => "not-run",
        SkipReason::Unavailable => "unavailable",
        SkipReason::EarlierFailure => "earlier-failure",
    };
    json!({ "reason": reason, "detail": skip.detail })
}
