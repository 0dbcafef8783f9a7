//! What the owner says that the machine should have.

use std::str::FromStr;

/// The value of `--expect`: `gpus=8,nics=8,nvlinks=18`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Expectation {
    pub(crate) gpus: Option<u32>,
    /// RDMA devices of any vendor.
    pub(crate) nics: Option<u32>,
    /// The links that each GPU has up.
    pub(crate) nvlinks: Option<u32>,
}

impl FromStr for Expectation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut expected = Self::default();
        for item in text.split(',') {
            let (key, value) =
                item.split_once('=').ok_or("give counts such as gpus=8,nics=8,nvlinks=18")?;
            let count = match key.trim() {
                "gpus" => &mut expected.gpus,
                "nics" => &mut expected.nics,
                "nvlinks" => &mut expected.nvlinks,
                _ => return Err(format!("{key:?} is none of gpus, nics and nvlinks")),
            };
            let value = value.trim().parse().map_err(|_| format!("{value:?} is not a count"))?;
            if count.replace(value).is_some() {
                return Err(format!("{key} is given twice"));
            }
        }
        Ok(expected)
    }
}
