//! From format 3 to 4. Format 3 had three representations of a run, and stored its interpretation
//! of each log message.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Object, into_object, known, take_list};
use crate::snapshot::{BusId, Event};

pub(super) fn upgrade(file: &mut Object) -> Option<()> {
    let mut runs = Vec::new();
    if let Some(live) = known(file.get_mut("live"))
        && let Some(test) = known(live.get_mut("nccl"))
    {
        let gpus = take_list(test, "ranks")?;
        for run in take_list(test, "runs")? {
            runs.push(of_this_node(into_object(run)?, &gpus)?);
        }
        let library = into_object(test.remove("library")?)?;
        test.extend(library);
    }
    if let Some(cluster) = file.get_mut("cluster").and_then(Value::as_object_mut) {
        for round in take_list(cluster, "rounds")? {
            runs.push(of_a_round(into_object(round)?)?);
        }
    }
    let messages = take_list(file, "messages")?;
    if !messages.is_empty() {
        let rank = json!({ "ending": "unfinished", "log_lines": Vec::from_iter(messages.iter().map(of_a_message)) });
        runs.push(json!({ "kind": "log", "ranks": [rank] }));
    }
    file.insert("runs".into(), runs.into());
    if let Some(log) = file.get_mut("kernel_log")?.as_array_mut() {
        *log = log.drain(..).map(kernel_lines).collect::<Option<Vec<_>>>()?.concat();
    }
    Some(())
}

/// Format 3 did not record which rank failed or logged a line, so every rank gets the whole record
/// of the run.
fn of_this_node(mut run: Object, gpus: &[Value]) -> Option<Value> {
    let setting = run.remove("setting")?;
    wrap_lines(&mut run)?;
    let rank = |(number, gpu): (usize, &Value)| {
        let mut rank = run.clone();
        rank.extend([("number".into(), number.into()), ("gpu".into(), gpu.clone())]);
        rank
    };
    let ranks = Vec::from_iter(gpus.iter().enumerate().map(rank));
    Some(json!({ "kind": "node", "setting": setting, "ranks": ranks }))
}

fn of_a_round(mut round: Object) -> Option<Value> {
    let kind = match round.remove("partner")? {
        Value::Null => json!("cluster"),
        partner => json!({ "pair": partner }),
    };
    let mut ranks = take_list(&mut round, "rails")?;
    for rank in &mut ranks {
        let rank = rank.as_object_mut()?;
        let rate = rank.remove("gb_per_s")?;
        rank.insert("bus_gb_per_s".into(), rate);
        wrap_lines(rank)?;
    }
    round.extend([("kind".into(), kind), ("ranks".into(), ranks.into())]);
    Some(round.into())
}

fn wrap_lines(rank: &mut Object) -> Option<()> {
    let lines = take_list(rank, "said")?.into_iter().map(|text| json!({ "text": text }));
    rank.insert("log_lines".into(), lines.collect());
    Some(())
}

/// An anonymous snapshot has only the words by which the message was known.
fn of_a_message(message: &Value) -> Value {
    let words = message["words"].as_str().unwrap_or_default();
    let line = message["line"].as_str().filter(|line| line.contains(words));
    json!({ "text": line.unwrap_or(words) })
}

/// Converts one logged event. If its line was removed or truncated, a minimal message with the same
/// meaning is added.
fn kernel_lines(logged: Value) -> Option<Vec<Value>> {
    let mut logged = into_object(logged)?;
    let event = Event::deserialize(logged.remove("event")?).ok()?;
    let bare = event.bare_message(BusId::deserialize(logged.get("function")?).ok()?);
    let line = logged.get("line")?.as_str().map(String::from);
    let shows_event = |line: &str| {
        Event::of(line) == event || matches!(Event::of(line), Event::FatalAer | Event::Recovery(_))
    };
    let needs_message = !line.as_deref().is_some_and(shows_event);
    let with = |line: String| {
        logged.insert("line".into(), line.into());
        Value::Object(logged.clone())
    };
    Some(line.into_iter().chain(needs_message.then_some(bare)).map(with).collect())
}
