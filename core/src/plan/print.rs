//! Plans as text and as Graphviz.

use std::fmt;

use super::Plan;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |step: usize| &*self.steps()[step].node;
        for (number, wave) in self.waves().enumerate() {
            writeln!(f, "wave {number}")?;
            for sequence in wave {
                let steps: Vec<_> = sequence.steps.clone().map(name).collect();
                let inputs = &self.steps()[sequence.steps.start].inputs;
                let inputs: Vec<_> = inputs.iter().copied().map(name).collect();
                match inputs[..] {
                    [] => writeln!(f, "  {}", steps.join(" → "))?,
                    _ => writeln!(f, "  {} (after {})", steps.join(" → "), inputs.join(", "))?,
                }
            }
        }
        Ok(())
    }
}

impl Plan {
    /// The plan in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph plan {\n  node [shape=box];\n");
        for (number, step) in self.steps().iter().enumerate() {
            let label = step.node.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            dot += &format!("  n{number} [label=\"{label}\"];\n");
            dot.extend(step.inputs.iter().map(|input| format!("  n{input} -> n{number};\n")));
        }
        dot + "}\n"
    }
}
