//! What a campaign found: its counts, and its failures grouped by kind.

use super::{
    Case,
    tester::{Failure, Symptom},
};
use crate::output;
use anyhow::Result;
use cutile_ir::{Inst, Opcode};
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

/// One program that failed.
pub struct Finding {
    /// Its number in the campaign, or its file.
    pub name: String,
    pub failure: Failure,
    pub ops_before: usize,
    pub ops: usize,
    /// Where its smallest form is.
    pub file: PathBuf,
}

#[derive(Default)]
pub struct Findings {
    pub programs: u64,
    /// How many of them went to `tileiras`, and how many ran on the GPU.
    pub compiled: u64,
    pub launched: u64,
    kinds: BTreeMap<String, Vec<Finding>>,
}

/// What failures of one cause tend to share: the symptom, and the ops left after shrinking.
pub fn kind(symptom: &Symptom, case: &Case) -> String {
    let mut ops = BTreeSet::new();
    case.function.body.walk(&mut |inst| ops.extend(telling_name(case, inst)));
    if ops.is_empty() {
        symptom.to_string()
    } else {
        format!("{symptom}: {}", Vec::from_iter(ops).join(", "))
    }
}

/// The name of an op, unless nearly every kernel has it.
fn telling_name(case: &Case, inst: &Inst) -> Option<String> {
    use Opcode::*;
    let name = inst.op.info().name;
    match inst.op {
        MmaF | MmaI | MmaScaled => {
            Some(format!("{name} of {}", case.function.ty(inst.uses().next()?).elem()?))
        }
        Reduce | Scan | Permute | Cat | Extract | Insert | Pack | Unpack | For | Loop | If
        | AbsI | LoadPtr | StorePtr | AtomicCas | AtomicRmw | AtomicView | MakeStrided
        | MakeGatherScatter | Print => Some(name.to_owned()),
        _ => None,
    }
}

impl Findings {
    pub fn add(&mut self, kind: String, finding: Finding) {
        let findings = self.kinds.entry(kind).or_default();
        findings.push(finding);
        findings.sort_by_key(|finding| finding.ops);
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// How many failures there are under each of [`Symptom::HEADINGS`].
    fn counts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let all = || self.kinds.values().flatten();
        let count =
            move |heading| all().filter(|it| it.failure.symptom.heading() == heading).count();
        Symptom::HEADINGS.into_iter().map(move |heading| (heading, count(heading)))
    }

    /// The counts, in one line.
    pub fn summary(&self) -> String {
        let Self { programs, compiled, launched, .. } = self;
        let counts: Vec<_> =
            self.counts().map(|(heading, count)| format!("{count} {heading}")).collect();
        format!(
            "{programs} programs ({compiled} compiled, {launched} on the GPU): {}",
            counts.join(", ")
        )
    }

    pub fn print(&self) -> Result<()> {
        for (kind, findings) in &self.kinds {
            let Finding { name, failure, ops_before, ops, file } = &findings[0];
            output::line(format_args!("{} × {kind}", findings.len()))?;
            output::line(format_args!(
                "    {name}, {ops} of {ops_before} ops: {}",
                file.display()
            ))?;
            output::line(format_args!(
                "    {}",
                failure.detail.lines().next().unwrap_or_default()
            ))?;
        }
        Ok(output::line(self.summary())?)
    }

    pub fn to_json(&self) -> serde_json::Value {
        let finding = |it: &Finding| {
            json!({
                "program": it.name,
                "detail": it.failure.detail,
                "ops_before": it.ops_before,
                "ops_after": it.ops,
                "file": it.file.display().to_string(),
            })
        };
        let kinds = self.kinds.iter().map(|(kind, findings)| {
            json!({ "kind": kind, "findings": Vec::from_iter(findings.iter().map(finding)) })
        });
        json!({
            "programs": self.programs,
            "compiled": self.compiled,
            "launched": self.launched,
            "counts": serde_json::Map::from_iter(self.counts().map(|(name, count)| (name.into(), count.into()))),
            "kinds": Vec::from_iter(kinds),
        })
    }
}
