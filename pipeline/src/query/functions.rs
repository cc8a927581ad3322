//! The caller's own functions, in this process or on a host. Each is a node of a core plan.

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::plan::{RunError, RunOptions, TransportError, node};
use tidemill_core::value::{Column, Scalar};
use tidemill_core::{Batch, Executor, Node, Placement, Plan, Registry, Transport, Value};

use crate::JobError;
use crate::job::Control;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Functions that a query may call, by names that count without regard to case.
///
/// A function gets a [`Value::Batch`] with a column for each argument, and gives a batch of one column,
/// or a list, with a value for each row. It may be called again for the same rows, and should then give
/// the same. If it fails, the job stops and loses nothing. A fault in a cell sets that row aside.
#[derive(Clone, Default)]
pub struct Functions {
    pub(super) names: Vec<String>,
    registry: Registry,
    placement: Placement,
    options: RunOptions,
    control: Control,
}

impl Functions {
    /// No functions. While a host cannot be reached, `control` is told, and can stop the wait.
    pub fn new(control: &Control) -> Functions {
        Functions { control: control.clone(), ..Functions::default() }
    }

    /// Adds a function of this process.
    pub fn here(mut self, name: &str, function: impl Node + 'static) -> Functions {
        self.names.push(name.to_owned());
        self.registry.insert(name, function);
        self
    }

    /// Adds the node `name` of `host`. It is tried again for as long as it cannot be reached.
    pub fn on_host(mut self, name: &str, host: &str, transport: Arc<dyn Transport>) -> Functions {
        self.names.push(name.to_owned());
        self.placement.on(host, [name]);
        self.options = self.options.transport(host, transport);
        self
    }

    /// A row with a fault among its arguments has that fault as its result.
    pub(super) fn call(&self, name: &str, arguments: &[Arc<Column>]) -> Result<Column, JobError> {
        let (rows, failed) = (arguments[0].len(), |why: &dyn std::fmt::Display| {
            JobError::Failed(format!("the function {name}: {why}"))
        });
        let fault =
            |row| arguments.iter().map(|it| it.get(row)).find(|it| matches!(it, Scalar::Fault(..)));
        let sound = Vec::from_iter((0..rows as u32).filter(|&row| fault(row as usize).is_none()));
        let input =
            Batch::new(rows, arguments.iter().cloned()).map_err(|why| failed(&why))?.take(&sound);
        let results = match if sound.is_empty() {
            Value::List([].into())
        } else {
            self.run(name, input.into())?
        } {
            Value::Batch(batch) if batch.columns().len() == 1 => {
                Some(Column::clone(&batch.columns()[0]))
            }
            Value::List(values) => values.iter().map(Value::as_scalar).collect(),
            _ => None,
        };
        let results = results.filter(|results| results.len() == sound.len());
        let results =
            results.ok_or_else(|| failed(&"it must give one plain value for each row"))?;
        let mut results = results.iter();
        Ok((0..rows)
            .map(|row| fault(row).or_else(|| results.next()).unwrap_or(Scalar::Null))
            .collect())
    }

    fn run(&self, name: &str, input: Value) -> Result<Value, JobError> {
        let name = self
            .names
            .iter()
            .find(|known| known.eq_ignore_ascii_case(name))
            .map_or(name, |known| known);
        let mut placement = Placement::new();
        self.placement
            .host_of(name)
            .into_iter()
            .for_each(|host| _ = placement.on(host.clone(), [name]));
        let plan = Plan::placed(&node(name).into(), &placement)
            .map_err(|why| JobError::Failed(why.to_string()))?;
        let mut has_told = false;
        loop {
            use TransportError::{Interrupted, TimedOut, Unreachable};
            match Executor::inline().run(&plan, &self.registry, input.clone(), self.options.clone())
            {
                Err(
                    error @ RunError::Transport {
                        cause: Unreachable(_) | Interrupted(_) | TimedOut,
                        ..
                    },
                ) => {
                    let waiting =
                        format!("waiting for the function {name}, and trying again: {error}");
                    if self.control.is_ending() {
                        return Err(JobError::Stopped(waiting));
                    } else if !std::mem::replace(&mut has_told, true) {
                        self.control.notify(&waiting);
                    }
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => {
                    return outcome.map_err(|error| {
                        JobError::Failed(format!("the function {name}: {error}"))
                    });
                }
            }
        }
    }
}
