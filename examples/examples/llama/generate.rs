//! Greedy generation: prefill, then one graph launch for each token.

use crate::{
    config::Config,
    decode::{self, State},
    model::{Model, Weight},
    prefill::prefill,
};
use anyhow::{Result, bail, ensure};
use cutile_runtime::{Graph, Pinned, prelude::*};

/// A prompt that is being continued.
pub struct Generation<T> {
    device: Device,
    state: State<T>,
    step: Graph,
    newest: Pinned<i32>,
    /// The position of the next token to hand out.
    next: usize,
    /// The position that the steps launched so far will reach.
    reached: usize,
    length: usize,
}

/// Refuses a request that the model cannot serve.
pub fn check_request(config: &Config, prompt: &[u32], tokens: usize) -> Result<()> {
    let Config { vocabulary, max_positions, .. } = *config;
    ensure!(!prompt.is_empty(), "the prompt has no tokens");
    if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
        bail!("the prompt has token {token}, but `vocab_size` is {vocabulary}");
    }
    ensure!(
        prompt.len().saturating_add(tokens) <= max_positions,
        "{} tokens of prompt and {tokens} more exceed `max_position_embeddings` ({max_positions})",
        prompt.len()
    );
    Ok(())
}

impl<T: Weight> Generation<T> {
    /// Reads `prompt`, and makes ready for up to `tokens` more.
    pub fn start(device: &Device, model: &Model<T>, prompt: &[u32], tokens: usize) -> Result<Self> {
        check_request(&model.config, prompt, tokens)?;
        let length = prompt.len() + tokens;
        let last = prompt.len() - 1;
        let mut state = State::new(device, &model.config, prompt, length)?;
        // A configuration has no other size of head.
        let wide = model.config.head_size == 128;
        let prefill = if wide { prefill::<T, 128> } else { prefill::<T, 64> };
        let step = if wide { decode::step::<T, 128> } else { decode::step::<T, 64> };

        // The first step reads the last token of the prompt, so prefill needs no logits.
        prefill(device, model, &mut state, last)?;
        let step = device
            .capture(|device| step(model, &mut state, &mut |launch| launch.launch(device)))?;
        let newest = device.pinned(1)?;
        device.synchronize()?;
        Ok(Self {
            device: device.clone(),
            state,
            step,
            newest,
            next: last + 1,
            reached: last,
            length,
        })
    }

    /// The next token, or `None` after the last. `logits`, if given, gets the scores that chose it.
    pub fn next_token(&mut self, logits: Option<&mut [f32]>) -> Result<Option<u32>, Error> {
        let position = self.next;
        if position == self.length {
            return Ok(None);
        }
        self.reach(position)?;
        if let Some(logits) = logits {
            self.state.logits.copy_to_slice(logits)?;
        }
        self.device
            .download(&mut self.newest, &self.state.tokens.slice(position..position + 1)?)?;
        self.next += 1;
        // A GPU works on the following token while we wait for this one and show it.
        if !self.device.is_cpu() && self.next < self.length {
            self.reach(self.next)?;
        }
        Ok(Some(self.newest.as_mut_slice()?[0] as u32))
    }

    fn reach(&mut self, position: usize) -> Result<(), Error> {
        if self.reached < position {
            self.step.launch(&self.device)?;
            self.reached += 1;
        }
        Ok(())
    }
}
