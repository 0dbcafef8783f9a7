//! From format 2 to 3. Format 2 kept the results within `live`, by GPU.

use serde_json::{Value, json};

use super::{Object, into_object, known, not_collected};
use crate::snapshot::{Event, Nccl};

pub(super) fn upgrade(file: &mut Object) -> Option<()> {
    let (cuda, mut results) = (file.get("cuda")?.clone(), Vec::new());
    if let Some(live) = known(file.get_mut("live")) {
        let (mut host_nodes, mut withdrawn) = (Object::new(), Object::new());
        for (from, trials) in into_object(live.remove("gpus")?)? {
            let mut add = |to: &str, mechanism: &str, outcome: Value| {
                results.push(json!({
                    "from": from, "to": to, "mechanism": mechanism, "program": "topo", "outcome": outcome
                }));
            };
            for (name, value) in into_object(trials)? {
                match name.as_str() {
                    "host_node" | "withdrawn" if value.is_null() => {}
                    "host_node" => _ = host_nodes.insert(from.clone(), value),
                    "withdrawn" => _ = withdrawn.insert(from.clone(), value),
                    "own" => add(&from, "in-process", value),
                    "host" => add("host", "in-process", value),
                    _ => {
                        for (to, outcome) in into_object(value)? {
                            // In format 2, only CUDA's claim distinguishes a copy through the host
                            // from a direct one.
                            let is_refused = cuda["gpus"][&from]["peers"][&to]["access"] == false;
                            let within = if is_refused { "through-host" } else { "in-process" };
                            add(&to, if name == "peers" { within } else { &name }, outcome);
                        }
                    }
                }
            }
        }
        live.extend([
            ("host_nodes".into(), host_nodes.into()),
            ("withdrawn".into(), withdrawn.into()),
        ]);
    }
    file.insert("results".into(), results.into());
    file.entry("nccl").or_insert(json!(Nccl::default()));
    for name in ["counters", "kernel_log", "paste"] {
        file.entry(name).or_insert(not_collected());
    }
    for logged in file.get_mut("kernel_log")?.as_array_mut().into_iter().flatten() {
        // Format 2 treated every Xid as fatal. It kept only the first line of an event, so a
        // repeated event stays fatal: a later line may really have been.
        let event = logged["line"].as_str().map(Event::of);
        match event {
            Some(Event::NonfatalXid(code)) if logged["times"] == 1 => {
                logged["event"] = json!({ "nonfatal-xid": code })
            }
            Some(Event::AfterXid(code)) => logged["event"] = json!({ "after-xid": code }),
            _ => {}
        }
    }
    Some(())
}
