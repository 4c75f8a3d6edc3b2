//! What the back end of `torch.compile` needs besides a model.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyString};
use raddle::bindings::torch::{Argument, Node, Program, Refusal, TensorType};
use raddle::bindings::{self, ElementType, Team};

use crate::errors::raise;
use crate::model::Model;

/// ATen operators, as `raddle._torch.encode` describes them.
#[pyclass(frozen, module = "raddle._native")]
pub struct TorchGraph(pub Program);

type Any<'py> = Bound<'py, PyAny>;
/// A type's name, and a shape.
type GivenType<'py> = (String, Vec<Any<'py>>);
/// A name, an operator, its arguments and its results.
type GivenNode<'py> = (String, String, Vec<(String, Any<'py>)>, Vec<Option<GivenType<'py>>>);

fn arguments(all: Vec<Any>) -> PyResult<Vec<Argument>> {
    all.into_iter().map(argument).collect()
}

/// A pair is a tensor or a symbol with its name, or an operator of sizes with its operands.
fn argument(given: Any) -> PyResult<Argument> {
    Ok(match &given {
        own if own.is_none() => Argument::None,
        own if own.is_instance_of::<PyInt>() => Argument::Int(own.extract()?),
        own if own.is_instance_of::<PyFloat>() => Argument::Float(own.extract()?),
        own if own.is_instance_of::<PyString>() => Argument::Text(own.extract()?),
        own if own.is_instance_of::<PyList>() => Argument::List(arguments(own.extract()?)?),
        pair => match pair.extract::<(String, Any)>()? {
            (kind, name) if kind == "tensor" => Argument::Tensor(name.extract()?),
            (kind, name) if kind == "symbol" => Argument::Symbol(name.extract()?),
            (operator, operands) => Argument::Formula(operator, arguments(operands.extract()?)?),
        },
    })
}

fn tensor_type((name, shape): GivenType) -> PyResult<TensorType> {
    let dtype = ElementType::named(&name).ok_or_else(|| PyValueError::new_err(name))?;
    Ok(TensorType { dtype, shape: arguments(shape)? })
}

fn node((name, operator, given, results): GivenNode) -> PyResult<Node> {
    let arguments = given.into_iter().map(|(name, own)| Ok((name, argument(own)?)));
    let results = results.into_iter().map(|own| own.map(tensor_type).transpose());
    let (arguments, results) =
        (arguments.collect::<PyResult<_>>()?, results.collect::<PyResult<_>>()?);
    Ok(Node { name, operator, arguments, results })
}

#[pymethods]
impl TorchGraph {
    #[new]
    fn new(
        symbols: Vec<(String, i64)>,
        inputs: Vec<(String, GivenType)>,
        nodes: Vec<GivenNode>,
        outputs: Vec<String>,
    ) -> PyResult<TorchGraph> {
        let inputs = inputs.into_iter().map(|(name, own)| Ok((name, tensor_type(own)?)));
        let nodes = nodes.into_iter().map(node).collect::<PyResult<_>>()?;
        Ok(TorchGraph(Program {
            symbols,
            inputs: inputs.collect::<PyResult<_>>()?,
            nodes,
            outputs,
        }))
    }

    /// Each node that cannot be lowered, why, and the symbols whose being fixed may mend it.
    fn refusals(
        &self,
        py: Python,
        is_for_gpu: bool,
    ) -> PyResult<Vec<(String, String, Vec<String>)>> {
        let all = bindings::refusals(&self.0, is_for_gpu).map_err(|error| raise(py, error))?;
        let plain = |Refusal { node, cause, symbols }| (node, cause.to_string(), symbols);
        Ok(all.into_iter().map(plain).collect())
    }
}

/// `team` has the addresses of `GOMP_parallel` and `omp_get_thread_num`.
#[pyfunction]
#[allow(unsafe_code)]
pub fn run_on_team<'py>(
    model: &Model,
    inputs: &Any<'py>,
    out: &Any<'py>,
    team: Option<[usize; 2]>,
) -> PyResult<()> {
    // SAFETY: the one caller finds them in PyTorch's library, which is never unloaded.
    let team = team.map(|functions| unsafe { Team::new(functions) });
    Team::lend(team, || model.run_on_host(None, inputs, Some(out))).map(drop)
}
