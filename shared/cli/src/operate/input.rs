//! The file that an operator names, as text that can be read more than once. It may be gzipped, in UTF-16, or a pipe.

use anyhow::{Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::{
    fs::File,
    io::{self, BufReader, IsTerminal, Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
};

/// A pipe is kept in the folder for temporary files, which an endless one must not fill.
const MAX_PIPED_BYTES: u64 = 4 << 30;
const GZIP_START: [u8; 2] = [0x1f, 0x8b];

/// One reading of a file. Bytes that are not UTF-8 pass as they are, so that the parser can name their line.
pub(super) struct Input {
    file: Arc<File>,
    text: Box<dyn Read + Send>,
}

/// Opens a file, a pipe, or standard input for `-`.
pub(super) fn open(path: &Path) -> Result<BufReader<Input>> {
    let input = regular_file(path).and_then(|file| Input::at_start(Arc::new(file)));
    Ok(BufReader::new(input.map_err(|error| anyhow!("cannot read {path:?}: {error}"))?))
}

fn regular_file(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        return spool(io::stdin(), MAX_PIPED_BYTES);
    }
    let file = File::open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { spool(file, MAX_PIPED_BYTES) }
}

/// The copy may hold personal data and keys. It has no name, so the system frees it however this process ends.
fn spool(pipe: impl Read + IsTerminal, limit: u64) -> io::Result<File> {
    if pipe.is_terminal() {
        return Err(io::Error::other("it is a terminal: name a file, or use a pipe"));
    }
    let no_room =
        |error| io::Error::other(format!("a pipe needs a temporary file in {:?}: {error}", std::env::temp_dir()));
    let mut copy = tempfile::tempfile().map_err(no_room)?;
    match io::copy(&mut pipe.take(limit + 1), &mut copy) {
        Ok(bytes) if bytes > limit => {
            Err(io::Error::other(format!("a pipe may bring {} GiB: gzip it, or save it as a file", limit >> 30)))
        }
        Ok(_) => Ok(copy),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(no_room(error)),
        Err(error) => Err(error),
    }
}

impl Input {
    fn at_start(file: Arc<File>) -> io::Result<Self> {
        let bytes = || Bytes { file: file.clone(), position: 0 };
        let mut start = Vec::new();
        bytes().take(2).read_to_end(&mut start)?;
        let unpacked: Box<dyn Read + Send> =
            if start == GZIP_START { Box::new(Unpacked(MultiGzDecoder::new(bytes()))) } else { Box::new(bytes()) };
        let text = Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked));
        Ok(Self { file, text })
    }

    /// Another reading from the start, which leaves this one where it is.
    pub fn again(&self) -> io::Result<Self> {
        Self::at_start(self.file.clone())
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text.read(buffer)
    }
}

/// Gzipped text can only be rewound.
impl Seek for Input {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if to != SeekFrom::Start(0) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        *self = self.again()?;
        Ok(0)
    }
}

/// A file's bytes, from a position that other readings of it do not move.
struct Bytes {
    file: Arc<File>,
    position: u64,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.position))?;
        let count = self.file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// The decoder's own errors do not say that they are about gzip.
struct Unpacked(MultiGzDecoder<Bytes>);

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::other(format!("the gzip file is cut or damaged ({error})")))
    }
}

#[cfg(test)]
mod tests {
    use super::spool;
    use std::io::{Seek, Write};

    #[test]
    fn a_pipe_is_refused_past_its_limit() {
        for (limit, is_taken) in [(5, true), (4, false)] {
            let mut pipe = tempfile::tempfile().unwrap();
            pipe.write_all(b"12345").unwrap();
            pipe.rewind().unwrap();
            assert_eq!(spool(pipe, limit).is_ok(), is_taken);
        }
    }
}
