//! Gets the bytes of a file or of standard input, unpacked if they are gzip.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::mem;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::bug_report;
use crate::Error;
use crate::util::files;

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// What to call a file in a message.
pub(crate) fn title(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// The bytes, and a sentence if they are only the start of what there is.
pub(super) fn read(path: &Path) -> Result<(Vec<u8>, Option<String>), Error> {
    let read = if is_stdin(path) {
        unpack(io::stdin().lock())
    } else {
        File::open(path).map(BufReader::new).and_then(unpack)
    };
    read.map_err(|source| Error::Read { path: title(path).into(), source })
}

fn unpack(mut source: impl BufRead) -> io::Result<(Vec<u8>, Option<String>)> {
    let mut bytes = Vec::new();
    source.by_ref().take(2).read_to_end(&mut bytes)?;
    let result = if bytes == [0x1f, 0x8b] {
        let packed = io::Cursor::new(mem::take(&mut bytes)).chain(source);
        MultiGzDecoder::new(packed).take(files::LIMIT + 1).read_to_end(&mut bytes)
    } else {
        Ok(source.take(files::LIMIT).read_to_end(&mut bytes)?)
    };
    let damage = match (result, files::within_limit(bytes.len() as u64)) {
        (Ok(_), Ok(())) => return Ok((bytes, None)),
        // A machine that floods its log is in trouble, and the start of its report says which.
        (Ok(_), Err(error)) if bug_report::starts(&bytes) => error.to_string(),
        (Ok(_), Err(error)) => return Err(error),
        // What comes before a cut is right. After a wrong checksum, nothing can be trusted.
        (Err(error), _) if error.kind() == io::ErrorKind::UnexpectedEof && !bytes.is_empty() => {
            "the gzip is cut off".into()
        }
        (Err(error), _) => return Err(io::Error::other(format!("its gzip is damaged: {error}"))),
    };
    bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1));
    Ok((bytes, Some(format!("{damage}, so only its start was read"))))
}
