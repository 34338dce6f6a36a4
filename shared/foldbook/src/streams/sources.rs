//! What tells the code of one build from that of another. A schema does not show a changed `evolve`.

use foldbook_core::erased::Domain;
use sha2::{Digest, Sha256};
use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader},
    sync::LazyLock,
};

/// A binary that cannot read itself equals no other process.
static OWN_BINARY: LazyLock<String> =
    LazyLock::new(|| hash_own_binary().unwrap_or_else(|_| format!("{:?}", std::time::SystemTime::now())));

/// The fingerprint of the app's sources, or else of this binary.
pub(crate) fn fingerprint(domain: &Domain) -> &'static str {
    domain.sources.unwrap_or_else(|| &OWN_BINARY)
}

fn hash_own_binary() -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(env::current_exe()?)?);
    let mut hasher = Sha256::new();
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}
