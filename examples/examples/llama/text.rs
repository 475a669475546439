//! Text to tokens, and tokens to text as they arrive.

use crate::config::read_json;
use anyhow::{Context, Result, anyhow};
use std::path::Path;
use tokenizers::Tokenizer;

/// A text that grows by one token at a time.
pub struct Text {
    tokenizer: Tokenizer,
    /// The tokens of the last piece, and those held back since. How a token is spelled can depend on
    /// the one before it.
    recent: Vec<u32>,
    /// How many of `recent` have been shown.
    shown: usize,
}

impl Text {
    /// Reads the folder's tokenizer, and gives the tokens of `prompt` too.
    pub fn start(folder: &Path, prompt: &str) -> Result<(Self, Vec<u32>)> {
        let path = folder.join("tokenizer.json");
        // `tokenizers` panics on some broken JSON, so it gets only what has been parsed before.
        let json = read_json(&path)?.to_string();
        let read = || -> tokenizers::Result<Tokenizer> {
            let mut tokenizer: Tokenizer = json.parse()?;
            // Some files keep the limits that they were trained with, which would change the prompt.
            tokenizer.with_padding(None).with_truncation(None)?;
            Ok(tokenizer)
        };
        let tokenizer = (read().map_err(|error| anyhow!(error)))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let encoding = tokenizer.encode(prompt, true).map_err(|error| anyhow!(error))?;
        let tokens = encoding.get_ids().to_vec();
        Ok((Self { tokenizer, recent: tokens.clone(), shown: tokens.len() }, tokens))
    }

    /// The text that `token` adds. It is empty while a character is incomplete.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.recent.push(token);
        let piece = self.rest()?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.recent.drain(..self.shown);
        self.shown = self.recent.len();
        Ok(piece)
    }

    /// The text that has been held back.
    pub fn rest(&self) -> Result<String> {
        let decode = |tokens| self.tokenizer.decode(tokens, true).map_err(|error| anyhow!(error));
        let before = decode(&self.recent[..self.shown])?;
        let after = decode(&self.recent)?;
        let same = before.chars().zip(after.chars()).take_while(|(a, b)| a == b).count();
        Ok(after.chars().skip(same).collect())
    }
}
