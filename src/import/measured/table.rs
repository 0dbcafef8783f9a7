//! Reads a table of rates by the order of its words, which survives any pasting.

use super::MOST_GPUS;

/// A table of bandwidths. A cell without a number is `None`.
pub(super) struct Table {
    pub(super) rows: Vec<Vec<Option<f64>>>,
    pub(super) columns: usize,
}

/// Reads the complete rows at the start of a text. The heading numbers the columns from 0. Each row
/// has its own number, followed by values with two decimals.
pub(super) fn read(text: &str) -> Table {
    let mut table = Table { rows: Vec::new(), columns: 0 };
    let (mut row, mut counted, mut last_number) = (Vec::new(), 0, None);
    for word in text.split_whitespace().map(|word| word.trim_start_matches(['>', '+', '#'])) {
        if let Ok(number) = word.parse::<usize>() {
            if table.rows.is_empty() && row.is_empty() {
                counted = if number == counted { counted + 1 } else { usize::from(number == 0) };
                table.columns = table.columns.max(counted);
            } else if !row.is_empty() && last_number.is_none() && number == table.rows.len() + 1 {
                // The next row has begun, so this one lacks cells.
                break;
            }
            last_number = Some(number);
        } else if let Some(cell) = cell(word) {
            if row.is_empty()
                && (last_number != Some(table.rows.len()) || table.columns > MOST_GPUS as usize)
            {
                break;
            }
            row.push(cell);
            last_number = None;
            if row.len() == table.columns {
                table.rows.push(std::mem::take(&mut row));
            }
            if table.rows.len() == table.columns {
                break;
            }
        }
    }
    table
}

fn cell(word: &str) -> Option<Option<f64>> {
    if word == "N/A" {
        return Some(None);
    }
    let (whole, decimals) = word.split_once('.')?;
    let is_figure = (1..=6).contains(&whole.len())
        && decimals.len() == 2
        && whole.bytes().chain(decimals.bytes()).all(|byte| byte.is_ascii_digit());
    is_figure.then(|| word.parse().ok())
}

impl Table {
    /// Each cell of a pair, with its row and its column.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (u32, u32, Option<f64>)> {
        let cells = (0..)
            .zip(&self.rows)
            .flat_map(|(from, row)| (0..).zip(row).map(move |(to, &cell)| (from, to, cell)));
        cells.filter(|(from, to, _)| from != to)
    }

    pub(super) fn is_square(&self) -> bool {
        self.columns > 0 && self.rows.len() == self.columns
    }
}
