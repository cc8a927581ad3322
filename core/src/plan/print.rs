//! Plans as text and as Graphviz.

use std::fmt;

use super::Plan;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |step: usize| &*self.steps()[step].node;
        let after = |step: usize| match &self.steps()[step].inputs[..] {
            [] => String::new(),
            inputs => format!(
                " (after {})",
                inputs.iter().copied().map(name).collect::<Vec<_>>().join(", ")
            ),
        };
        for (number, wave) in self.waves().enumerate() {
            writeln!(f, "wave {number}")?;
            for sequence in wave {
                let mut steps = sequence.steps.clone();
                match &sequence.host {
                    None => writeln!(
                        f,
                        "  {}{}",
                        steps.map(name).collect::<Vec<_>>().join(" → "),
                        after(sequence.steps.start)
                    )?,
                    Some(host) => {
                        writeln!(f, "  on {host}")?;
                        steps.try_for_each(|step| {
                            writeln!(f, "    {}{}", name(step), after(step))
                        })?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Plan {
    /// The plan in Graphviz's DOT language, with a box around each slice.
    pub fn to_dot(&self) -> String {
        let label = |text: &str| {
            format!(
                "label=\"{}\"",
                text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
            )
        };
        let mut dot = String::from("digraph plan {\n  node [shape=box];\n");
        for (number, step) in self.steps().iter().enumerate() {
            dot += &format!("  n{number} [{}];\n", label(&step.node));
            dot.extend(step.inputs.iter().map(|input| format!("  n{input} -> n{number};\n")));
        }
        for (number, sequence) in self.sequences().iter().enumerate() {
            let members = sequence.steps.clone().map(|step| format!(" n{step};"));
            dot.extend(sequence.host.as_ref().map(|host| {
                format!(
                    "  subgraph cluster{number} {{ {};{} }}\n",
                    label(host),
                    members.collect::<String>()
                )
            }));
        }
        dot + "}\n"
    }
}
