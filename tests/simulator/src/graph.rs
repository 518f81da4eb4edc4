//! Captured graphs. A launch runs the nodes one after another.

use crate::{
    call::entry_points,
    ffi::Out,
    status::{NOT_SUPPORTED, require},
    stream::Work,
    table::Handle,
};

#[derive(Clone, Copy, Default)]
pub struct Graph {
    nodes: usize,
    work: Work,
}

impl Graph {
    pub fn add(&mut self, node: Work) {
        self.nodes += 1;
        self.work.duration_ns = self.work.duration_ns.saturating_add(node.duration_ns);
        self.work.fault = self.work.fault.or(node.fault);
    }
}

entry_points! {
    |state, thread|

    fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        require(nodes.is_null(), NOT_SUPPORTED)?;
        count.set(state.graphs.get(graph).nodes)
    }

    fn cuGraphDestroy(graph: Handle) {
        state.graphs.remove(graph, false);
        Ok(())
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) {
        executable.set(state.executables.insert(*state.graphs.get(graph)))
    }

    fn cuGraphExecDestroy(executable: Handle) {
        state.executables.remove(executable, false);
        Ok(())
    }

    fn cuGraphUpload(executable: Handle, stream: Handle) {
        state.executables.get(executable);
        state.resolve(thread, stream).map(drop)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let stream = state.resolve(thread, stream)?;
        let work = state.executables.get(executable).work;
        state.submit(stream, work).map(drop)
    }
}
