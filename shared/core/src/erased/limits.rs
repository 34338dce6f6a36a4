//! The limits that a domain's own code can pass. The store and an exploration both hold it to them.

/// Leaves room under DynamoDB's 400 KB for attribute names and an import mark.
pub const MAX_COMMIT_BYTES: usize = 350 * 1024;
pub const MAX_COMMIT_EVENTS: usize = 1000;
/// DynamoDB's limit on a transaction. Each stream and each unique value takes one.
pub const MAX_TRANSACTION_ITEMS: usize = 100;
pub const MAX_ROW_BYTES: usize = 350 * 1024;
/// The keys that one row looks up in one view.
pub const MAX_LOOKUP_KEYS: usize = 100;
/// SNS takes 256 KiB in a call, attributes included.
pub const MAX_MESSAGE_BYTES: usize = 250 * 1024;
/// Of an incoming message's source, id and type.
pub const MAX_MESSAGE_NAME_BYTES: usize = 1000;
/// What is stored of a refusal's detail, or of an error.
pub const MAX_REASON_CHARS: usize = 500;
/// How many commands may cause one another in a row. Lambda's loop detection cannot see through DynamoDB.
pub const MAX_HOPS: u64 = 32;

pub fn check_hops(hops: u64) -> Result<(), String> {
    if hops > MAX_HOPS {
        return Err(format!("over {MAX_HOPS} commands have caused one another in a row: is it a loop?"));
    }
    Ok(())
}
