//! A description, parsed: the hardware, and what the drivers say and do on it.

mod faults;
mod gpu;
mod hardware;
mod line;
mod nccl;
mod pairs;
mod reports;

pub use faults::{Act, Company, Fault, FaultRule, Target, Via, Way};
pub use gpu::{Gpu, Link, Lost, Remote};
pub use hardware::{Address, Function, Hardware, PcieLink};
use line::{Line, flag, list};
pub use line::{Set, hex, number};
pub use nccl::{NcclFault, Trouble, node};
use pairs::PeerRule;
pub use pairs::{Pair, Status};

pub use reports::{Health, Reports};

#[derive(Default)]
pub struct Machine {
    pub hardware: Hardware,
    pub driver: DriverOptions,
    /// The functions bound to `nvidia`, by address.
    pub gpus: Vec<Gpu>,
    /// The GPUs that the drivers list.
    pub visible: Vec<usize>,
    pub switches: Vec<Address>,
    peers: Vec<PeerRule>,
    pub faults: Vec<FaultRule>,
    pub nccl: Vec<NcclFault>,
}

/// The `driver` lines.
#[derive(Default)]
pub struct DriverOptions {
    pub version: Option<String>,
    pub init_ms: u64,
    pub init_error: Option<u32>,
    pub confidential: bool,
    pub lacks_fields: bool,
    pub cuda_order: Vec<usize>,
    pub cuda_error: Option<u32>,
    pub cuda_hangs: bool,
    pub skip_sync: Option<u64>,
    pub skip_any_sync: Option<u64>,
    pub stages_one_way: bool,
    pub forward: Option<String>,
    pub own_contexts: bool,
    pub starts_helper: bool,
    pub mig_hides: bool,
    /// Multicast is claimed, and this is the result of binding.
    pub multicast: Option<u32>,
}

impl Machine {
    pub fn parse(description: &str) -> Self {
        let (driver_lines, hardware_lines): (Vec<_>, Vec<_>) =
            Line::all(description).partition(|line| {
                ["driver", "gpu", "nvlink", "nvswitch", "cpulink", "peers", "fault", "nccl"]
                    .contains(&line.word(0))
            });
        let mut hardware = Hardware::default();
        hardware_lines.iter().for_each(|line| hardware.read(line));
        let mut machine = Self::on(hardware);
        driver_lines.iter().for_each(|line| machine.read(line));
        machine
    }

    fn on(hardware: Hardware) -> Self {
        let functions = &hardware.functions;
        let mut bound =
            Vec::from_iter((0..functions.len()).filter(|&n| functions[n].is_bound_gpu()));
        bound.sort_by_key(|&index| functions[index].address);
        let switches = functions.iter().filter(|function| function.kind == "nvswitch");
        Self {
            gpus: (0..)
                .zip(&bound)
                .map(|(number, &function)| Gpu::new(number, function, functions[function].device))
                .collect(),
            visible: (0..bound.len()).collect(),
            switches: switches.map(|function| function.address).collect(),
            hardware,
            ..Self::default()
        }
    }

    fn read(&mut self, line: &Line<'_>) {
        let links = || number(line.option("links").unwrap_or_else(|| line.reject("no links=")));
        match line.word(0) {
            "driver" => self.read_driver(line),
            "nccl" => self.nccl.push(NcclFault::parse(line)),
            "peers" => self.peers.push(PeerRule::parse(line)),
            "fault" => self.faults.push(FaultRule::parse(line)),
            "gpu" => self.select(line, 1).into_iter().for_each(|gpu| self.gpus[gpu].read(line)),
            "nvlink" => {
                for a in self.select(line, 1) {
                    for b in self.select(line, 2).into_iter().filter(|&b| b != a) {
                        self.gpus[a].bundles.insert(Remote::Gpu(b), links());
                        self.gpus[b].bundles.insert(Remote::Gpu(a), links());
                    }
                }
            }
            "nvswitch" => {
                let has_address =
                    line.option("address") != Some("none") && !self.switches.is_empty();
                for gpu in self.select(line, 1) {
                    let bundles = &mut self.gpus[gpu].bundles;
                    bundles.retain(|remote, _| !matches!(remote, Remote::Switch { .. }));
                    bundles.insert(Remote::Switch { has_address }, links());
                }
            }
            "cpulink" => {
                for gpu in self.select(line, 1) {
                    self.gpus[gpu].bundles.insert(Remote::Cpu, links());
                }
            }
            word => line.reject(word),
        }
    }

    fn read_driver(&mut self, line: &Line<'_>) {
        let driver = &mut self.driver;
        for &(key, value) in &line.options {
            match key {
                "version" => driver.version = Some(value.into()),
                "visible" => self.visible = list::<Set>(value).into_iter().collect(),
                "init-ms" => driver.init_ms = number(value),
                "init-error" => driver.init_error = Some(number(value)),
                "confidential" => driver.confidential = flag(value),
                "fields" => driver.lacks_fields = !flag(value),
                "cuda-order" => driver.cuda_order = list(value),
                "cuda-error" => driver.cuda_error = Some(number(value)),
                "cuda-hang" => driver.cuda_hangs = flag(value),
                "skip-sync" => driver.skip_sync = Some(number(value)),
                "skip-any-sync" => driver.skip_any_sync = Some(number(value)),
                "stage-one-way" => driver.stages_one_way = flag(value),
                "own-contexts" => driver.own_contexts = flag(value),
                "mig-hides" => driver.mig_hides = flag(value),
                "multicast" => driver.multicast = Some(number(value)),
                "helper" => driver.starts_helper = flag(value),
                "forward" => driver.forward = Some(value.into()),
                _ => line.reject(key),
            }
        }
        if self.visible.iter().any(|&gpu| gpu >= self.gpus.len()) {
            line.reject("visible");
        }
    }

    /// The GPUs that a word of the line names.
    fn select(&self, line: &Line<'_>, word: usize) -> Set {
        let gpus: Set = list(line.word(word));
        if gpus.iter().any(|&gpu| gpu >= self.gpus.len()) {
            line.reject(line.word(word));
        }
        gpus
    }

    pub fn function(&self, gpu: usize) -> &Function {
        &self.hardware.functions[self.gpus[gpu].function]
    }

    pub fn pair(&self, from: usize, to: usize) -> Pair {
        Pair::new(&self.gpus[from], &self.gpus[to], &self.peers)
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        self.faults.iter().any(|rule| rule.fault == fault)
    }
}
