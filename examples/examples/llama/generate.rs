//! Generation: prefill, then one graph launch for each token.

use crate::{
    attention::{Attention, Split},
    config::Config,
    decode::{self, State},
    model::{Model, Weight},
    prefill::prefill,
    tiling::Tiling,
};
use anyhow::{Result, bail, ensure};
use cutile_kernels::Sampling;
use cutile_runtime::{Graph, Pinned, prelude::*};
use std::ops::Range;

/// A prompt that is being continued.
pub struct Generation<T> {
    device: Device,
    state: State<T>,
    /// A step for each way to split attention that the text will need as it grows.
    steps: Vec<(Split, Graph)>,
    newest: Pinned<i32>,
    /// The positions of the tokens that are yet to be handed out.
    positions: Range<usize>,
    /// The position that the steps launched so far will reach.
    reached: usize,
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
    pub fn start(
        device: &Device,
        model: &Model<T>,
        prompt: &[u32],
        tokens: usize,
        tiling: &Tiling,
        sampling: Sampling<'_>,
    ) -> Result<Self> {
        check_request(&model.config, prompt, tokens)?;
        let length = prompt.len() + tokens;
        let mut state = State::new(device, model, prompt, length)?;
        // A configuration has no other size of head.
        let prefill =
            if model.config.head_size == 128 { prefill::<T, 128> } else { prefill::<T, 64> };
        // The first step reads the last token of the prompt, so prefill needs no logits.
        let earlier = &prompt[..prompt.len() - 1];
        device.warm_up(|device| prefill(device, model, &mut state, earlier))?;
        prefill(device, model, &mut state, earlier)?;
        Self::resume(device, model, state, prompt.len()..length, tiling, sampling)
    }

    /// Makes ready to generate the tokens at `positions`. `state` stands at the one before those.
    pub fn resume(
        device: &Device,
        model: &Model<T>,
        mut state: State<T>,
        positions: Range<usize>,
        tiling: &Tiling,
        sampling: Sampling<'_>,
    ) -> Result<Self> {
        let forward = if model.config.head_size == 128 {
            decode::forward::<T, 128>
        } else {
            decode::forward::<T, 64>
        };
        let mut splits = Vec::from_iter(positions.clone().map(split_for));
        splits.dedup();
        let mut steps = Vec::new();
        for split in splits {
            let mut attention = Attention::new(device, &model.config, split)?;
            let mut queue = |device: &Device| {
                forward(model, &mut state, tiling, &mut attention, &|launch| {
                    launch.launch(device)
                })?;
                state.choose_token(device, model, sampling)
            };
            // A capture would compile the kernels one after another.
            device.warm_up(&mut queue)?;
            steps.push((split, device.capture(queue)?));
        }
        let newest = device.pinned(1)?;
        device.synchronize()?;
        let reached = positions.start - 1;
        Ok(Self { device: device.clone(), state, steps, newest, positions, reached })
    }

    /// The next token, or `None` after the last. `logits`, if given, gets the scores that chose it.
    pub fn next_token(&mut self, logits: Option<&mut [f32]>) -> Result<Option<u32>, Error> {
        let Some(position) = self.positions.next() else { return Ok(None) };
        self.reach(position)?;
        if let Some(logits) = logits {
            self.state.logits.copy_to_slice(logits)?;
        }
        self.device.download(&mut self.newest, &self.state.token)?;
        // A GPU works on the following token while we wait for this one and show it.
        if !self.device.is_cpu() && !self.positions.is_empty() {
            self.reach(position + 1)?;
        }
        Ok(Some(self.newest.as_mut_slice()?[0] as u32))
    }

    fn reach(&mut self, position: usize) -> Result<(), Error> {
        if self.reached < position {
            let suits = |(split, _): &&(Split, Graph)| *split == split_for(position);
            let (_, step) = self.steps.iter().find(suits).expect("each position has its step");
            step.launch(&self.device)?;
            self.reached += 1;
        }
        Ok(())
    }
}

/// The split in the step that chooses the token at `position`. The one before that is not in the cache yet.
fn split_for(position: usize) -> Split {
    Split::for_context(position - 1)
}
