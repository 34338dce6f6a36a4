//! Keeping a message's body: its start in the message's record, and the rest in parts. Each piece is sealed
//! or erased in its place, so any process can finish what another has begun.

use super::received::{BodyPart, MessageId, Piece, Received};
use crate::{
    aws::{Aws, Raw, Record, Records, Span},
    failure::Result,
    handles::Handles,
    vault::{Renames, Vault},
};
use std::{collections::BTreeSet, sync::Arc};

/// Even with every byte escaped, a piece of this size fits in an item.
const PIECE_BYTES: usize = 60 * 1024;

#[derive(Clone)]
pub(crate) struct Bodies {
    aws: Arc<Aws>,
    records: Records,
    vault: Arc<Vault>,
}

impl Bodies {
    pub fn new(handles: &Handles) -> Self {
        Self { aws: handles.aws.clone(), records: handles.records.clone(), vault: handles.vault.clone() }
    }

    /// Stores all but the start of a body. Gives that start, and the sort keys of the parts. They are random, so a
    /// repeat cannot overwrite the first message's.
    pub(super) async fn store<'a>(&self, id: MessageId<'_>, body: &'a str) -> Result<(&'a str, Vec<String>)> {
        let (start, mut rest) = body.split_at(body.floor_char_boundary(PIECE_BYTES));
        let mut sort_keys = Vec::new();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            let sort_key = format!("part#{}", hex::encode(self.aws.random::<8>()));
            self.records.put(&id.key_of_part(&sort_key), &BodyPart(Piece::Clear(part.into()))).await?;
            sort_keys.push(sort_key);
            rest = after;
        }
        Ok((start, sort_keys))
    }

    /// None if it has been dropped, or is sealed for a subject that has been forgotten.
    pub(super) async fn whole(&self, message: &Received) -> Result<Option<String>> {
        let Some(start) = message.body.clone() else { return Ok(None) };
        let mut pieces = vec![start];
        for sort_key in &message.parts {
            pieces.extend(
                self.records.get(&message.message_id().key_of_part(sort_key)).await?.map(|BodyPart(piece)| piece),
            );
        }
        let mut body = String::new();
        for piece in pieces {
            let text = match piece {
                Piece::Clear(text) => Some(text),
                Piece::Sealed { sealed } => self.vault.open_text(&sealed).await?,
            };
            let Some(text) = text else { return Ok(None) };
            body += &text;
        }
        Ok(Some(body))
    }

    /// Seals the parts, and gives the message with its start sealed, to be stored. If one of the subjects is
    /// forgotten, it has no body.
    pub(super) async fn seal(&self, mut message: Received, subjects: &BTreeSet<String>) -> Result<Received> {
        if !message.parts.is_empty() {
            self.erase_unused(&message).await?;
        }
        for sort_key in &message.parts {
            let key = message.message_id().key_of_part(sort_key);
            let seen = self.records.get_revised(&key).await?;
            if let Some(piece) = self.sealed(seen.record.map(|BodyPart(piece)| piece), subjects).await? {
                // If this fails, whoever has written it meanwhile has sealed or erased it.
                self.records.swap(&key, &BodyPart(piece), seen.revision).await?;
            }
        }
        message.body = self.sealed(message.body, subjects).await?;
        Ok(message)
    }

    async fn sealed(&self, piece: Option<Piece>, subjects: &BTreeSet<String>) -> Result<Option<Piece>> {
        match piece {
            Some(Piece::Clear(text)) if !text.is_empty() => {
                Ok(self.vault.seal_text(&text, subjects).await?.map(|sealed| Piece::Sealed { sealed }))
            }
            other => Ok(other),
        }
    }

    /// Erases the parts of a message whose body has been dropped. They stay listed in the message,
    /// so that whoever meets it next finishes this if the process dies.
    pub(super) async fn finish_erasing(&self, message: &Received) -> Result<()> {
        if message.body.is_none() && !message.parts.is_empty() { self.erase_unused(message).await } else { Ok(()) }
    }

    /// Erases every part that is not of the message's body: a repeat's, and any that a dead delivery has left.
    pub(super) async fn erase_unused(&self, message: &Received) -> Result<()> {
        let is_used = |raw: &Raw| message.body.is_some() && message.parts.contains(&raw.sk);
        let is_erased = |raw: &Raw| matches!(raw.read(), Ok(BodyPart(Piece::Clear(text))) if text.is_empty());
        for raw in self.records.list(&message.message_id().key(), Span::All, usize::MAX).await? {
            if BodyPart::is_type_of(&raw) && !is_used(&raw) && !is_erased(&raw) {
                self.records.put(&raw.key(), &BodyPart(Piece::ERASED)).await?;
            }
        }
        Ok(())
    }

    /// Copies a message or a part from a store that has other keys.
    pub async fn take_over(&self, raw: &Raw, theirs: &Vault, renames: &Renames) -> Result<()> {
        if BodyPart::is_type_of(raw) {
            let piece = self.resealed(Some(raw.read::<BodyPart>()?.0), theirs, renames).await?;
            return self.records.put(&raw.key(), &BodyPart(piece.unwrap_or(Piece::ERASED))).await;
        }
        let mut message: Received = raw.read()?;
        message.body = self.resealed(message.body, theirs, renames).await?;
        self.records.put(&raw.key(), &message).await
    }

    async fn resealed(&self, piece: Option<Piece>, theirs: &Vault, renames: &Renames) -> Result<Option<Piece>> {
        let Some(Piece::Sealed { sealed }) = piece else { return Ok(piece) };
        Ok(self.vault.take_text_over(&sealed, theirs, renames).await?.map(|sealed| Piece::Sealed { sealed }))
    }
}
