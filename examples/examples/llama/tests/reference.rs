//! Llama in plain Rust and `f64`, one token at a time. It shares no code with the example.

use super::sample::Sample;

pub struct Reference<'a> {
    sample: &'a Sample,
    /// For each layer and position, the keys and the values of all heads.
    seen: Vec<Vec<(Vec<f64>, Vec<f64>)>>,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f64], factor: f64, y: &[f64]) {
    x.iter_mut().zip(y).for_each(|(x, y)| *x += factor * y);
}

impl<'a> Reference<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        Self { sample, seen: vec![Vec::new(); sample.size("num_hidden_layers")] }
    }

    fn weight(&self, name: &str) -> &'a [f32] {
        &self.sample.tensors[&format!("{name}.weight")].1
    }

    fn times(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let row = |row: &[f32]| row.iter().zip(x).map(|(&w, x)| f64::from(w) * x).sum();
        self.weight(name).chunks(x.len()).map(row).collect()
    }

    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let size = (dot(x, x) / x.len() as f64
            + self.sample.json["rms_norm_eps"].as_f64().unwrap())
        .sqrt();
        x.iter().zip(self.weight(name)).map(|(x, &gain)| x / size * f64::from(gain)).collect()
    }

    fn turn(&self, mut heads: Vec<f64>, position: usize) -> Vec<f64> {
        let half = self.sample.size("head_dim") / 2;
        let theta = self.sample.json["rope_theta"].as_f64().unwrap();
        for head in heads.chunks_mut(2 * half) {
            for i in 0..half {
                let (sin, cos) = (position as f64 / theta.powf(i as f64 / half as f64)).sin_cos();
                let a = head[i];
                let b = head[i + half];
                (head[i], head[i + half]) = (a * cos - b * sin, b * cos + a * sin);
            }
        }
        heads
    }

    fn attend(&self, layer: usize, queries: &[f64]) -> Vec<f64> {
        let size = self.sample.size("head_dim");
        let group =
            self.sample.size("num_attention_heads") / self.sample.size("num_key_value_heads");
        let mut mixed = Vec::new();
        for (head, query) in queries.chunks(size).enumerate() {
            let start = head / group * size;
            let mut sum = vec![0.0; size];
            let mut total = 0.0;
            for (keys, values) in &self.seen[layer] {
                let weight = (dot(query, &keys[start..]) / (size as f64).sqrt()).exp();
                add(&mut sum, weight, &values[start..]);
                total += weight;
            }
            mixed.extend(sum.iter().map(|x| x / total));
        }
        mixed
    }

    /// Reads one more token, and gives the logits of the next.
    pub fn step(&mut self, token: u32) -> Vec<f64> {
        let mut rows = self.weight("model.embed_tokens").chunks(self.sample.size("hidden_size"));
        let mut x: Vec<f64> = rows.nth(token as usize).unwrap().iter().map(|&x| x.into()).collect();
        for layer in 0..self.seen.len() {
            let name = |part| format!("model.layers.{layer}.{part}");
            let position = self.seen[layer].len();
            let normed = self.norm(&name("input_layernorm"), &x);
            let [q, k, v] = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
                .map(|part| self.times(&name(part), &normed));
            let q = self.turn(q, position);
            let k = self.turn(k, position);
            self.seen[layer].push((k, v));
            add(&mut x, 1.0, &self.times(&name("self_attn.o_proj"), &self.attend(layer, &q)));

            let normed = self.norm(&name("post_attention_layernorm"), &x);
            let [gate, up] =
                ["mlp.gate_proj", "mlp.up_proj"].map(|part| self.times(&name(part), &normed));
            let inner =
                Vec::from_iter(gate.iter().zip(up).map(|(g, u)| g / (1.0 + (-g).exp()) * u));
            add(&mut x, 1.0, &self.times(&name("mlp.down_proj"), &inner));
        }
        let tied = self.sample.json["tie_word_embeddings"] == true;
        self.times(
            if tied { "model.embed_tokens" } else { "lm_head" },
            &self.norm("model.norm", &x),
        )
    }
}
