//! From format 1 to 2. Format 1 kept the GPUs within `nvml`, and NICs and disks within their
//! functions.

use serde_json::{Value, json};

use super::{Object, into_object, known, not_collected, take_list};
use crate::snapshot::Function;

pub(super) fn upgrade(file: &mut Object) -> Option<()> {
    let mut gpus = not_collected();
    if let Some(nvml) = known(file.get_mut("nvml")) {
        let listed = take_list(nvml, "gpus")?.into_iter().enumerate();
        gpus = listed.map(|(number, gpu)| numbered(gpu, number)).collect::<Option<Value>>()?;
    }
    let (mut nics, mut disks, mut can_do_rdma) = (Vec::new(), Vec::new(), false);
    for (id, function) in file.get_mut("pci")?.as_object_mut()? {
        for (list, name) in [(&mut nics, "rdma"), (&mut disks, "disks")] {
            let names = take_list(function.as_object_mut()?, name)?;
            list.extend(names.into_iter().map(|name| json!({ "function": id, "name": name })));
        }
        can_do_rdma |=
            serde_json::from_value(function.clone()).is_ok_and(|it: Function| it.can_do_rdma());
    }
    // Format 1 wrote an empty list even if the NICs could not be read.
    let nics = if nics.is_empty() && can_do_rdma { not_collected() } else { nics.into() };
    if let Some(cpus) = file.get_mut("host")?.get_mut("cpus").filter(|cpus| *cpus == "") {
        *cpus = not_collected();
    }
    let absent = json!({ "missing": "absent" });
    if *file.get("numa")? == json!({}) {
        file.insert("numa".into(), absent.clone());
    }
    // Format 1 distinguished a missing library from a failed one only by the message.
    if file.get("cuda")?["reason"] == "libcuda was not found" {
        file.insert("cuda".into(), absent);
    }
    // Format 1 always came from a machine's own files, and did not record the time.
    let origin = json!({ "sources": ["sysroot"], "taken": not_collected() });
    let added = [("origin", origin), ("gpus", gpus), ("nics", nics), ("disks", disks.into())];
    file.extend(added.map(|(name, value)| (name.into(), value)));
    Some(())
}

fn numbered(gpu: Value, number: usize) -> Option<Value> {
    let mut gpu = into_object(gpu)?;
    let function = gpu.remove("bus_id")?;
    gpu.extend([("function".into(), function), ("number".into(), number.into())]);
    Some(gpu.into())
}
