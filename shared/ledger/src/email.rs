//! When two email addresses are the same one.

use foldbook_core::{Claim, Refusal};
use icu_normalizer::{ComposingNormalizerBorrowed as Composing, DecomposingNormalizerBorrowed as Decomposing};

/// The name under which an account holds its holder's address.
pub const CLAIM: &str = "email";

/// Takes an address, whatever its letter case and however its accents were typed.
pub fn claim(address: &str) -> Claim {
    // The detail goes to whoever guesses an address, so it names no account.
    let taken = Refusal::new("email-taken", "another account has this email address");
    let composed = Composing::new_nfc().normalize(address);
    let decomposed = Decomposing::new_nfd().normalize(address);
    // The dotless ı is a letter of its own, which upper case would turn into i.
    let parts: Vec<String> = decomposed.split('ı').map(|part| one_case(&part.to_lowercase())).collect();
    let value = Composing::new_nfc().normalize(&parts.join("ı")).into_owned();
    // Stores hold claims whose case was folded, ı included, and whose accents are as they were typed.
    Claim::take(CLAIM, value, taken).formerly([address, &composed, &decomposed].map(one_case))
}

/// Going through upper case makes ß and SS, or ς and σ, the same.
fn one_case(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}
