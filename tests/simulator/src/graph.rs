//! Captured graphs. A launch runs the nodes one after another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{
    call::entry_points,
    clock::NEVER,
    ffi::Out,
    graph_memory::MemoryNode,
    state::State,
    status::{NOT_SUPPORTED, Status, require},
    stream::{Content, Work},
    table::Handle,
    tool::{Place, notify},
    tool_interface::Notice,
};

#[derive(Clone, Copy)]
struct Node {
    /// What a tool knows it by. No other node ever has it.
    id: u64,
    /// Which of the capture's streams it came from.
    branch: usize,
    work: Work,
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    memory_nodes: Vec<MemoryNode>,
    work: Work,
}

impl Graph {
    pub fn add(&mut self, work: Work, branch: usize) -> u64 {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 32);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        self.nodes.push(Node { id, branch, work });
        if let Content::Memory(node) = work.content {
            self.memory_nodes.push(node);
        }
        self.work.duration_ns = self.work.duration_ns.saturating_add(work.duration_ns);
        self.work.fault = self.work.fault.or(work.fault);
        notify(Notice::NodeCreated(id));
        id
    }

    /// An executable graph has nodes of its own.
    fn instantiate(&self) -> Self {
        let mut executable = Self::default();
        executable.add_clones(&self.nodes);
        executable
    }

    fn add_clones(&mut self, nodes: &[Node]) {
        for original in nodes {
            let node = self.add(original.work, original.branch);
            notify(Notice::NodeCloned { node, original: original.id });
        }
    }

    fn destroy(self) {
        self.nodes.iter().for_each(|node| notify(Notice::NodeDestroyed(node.id)));
    }
}

impl State {
    fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Status {
        let device = self.device_of(stream);
        let graph = self.executables.get(executable);
        let (work, nodes) = (graph.work, graph.nodes.len() as u64);
        let memory = match graph.memory_nodes.clone() {
            memory_nodes if memory_nodes.is_empty() => None,
            memory_nodes => Some(self.graph_memory_after(device, &memory_nodes)?),
        };
        self.charge(nodes * self.tracing.node_ns());
        let duration_ns = work.duration_ns.saturating_add(nodes * self.traced_gap_ns());
        let work = Work { content: Content::Graph(executable), duration_ns, ..work };
        if let Some((end, mut memory)) = self.submit(stream, work)?.zip(memory) {
            memory.busy_until = memory.busy_until.max(end);
            self.devices[device].graph_memory = memory;
        }
        Ok(())
    }

    pub fn notify_replay(&mut self, stream: Handle, executable: Handle, mut start: u64) {
        let mut lead_ns = 0;
        for Node { id, branch, work } in self.executables.get(executable).nodes.clone() {
            start = start.saturating_add(self.traced_gap_ns());
            let end =
                if work.is_endless() { NEVER } else { start.saturating_add(work.duration_ns) };
            if let Content::Operation(operation) = work.content {
                let early_ns = if work.is_dependent && start != NEVER { lead_ns } else { 0 };
                let place = Place { node: id, branch };
                self.notify_queued(stream, operation, [start - early_ns, end], place);
            }
            lead_ns = work.lead_ns();
            start = end;
        }
    }
}

entry_points! {
    |state, thread|

    fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        require(nodes.is_null(), NOT_SUPPORTED)?;
        count.set(state.graphs.get(graph).nodes.len())
    }

    fn cuGraphCreate(graph: Out<Handle>, _flags: u32) {
        graph.set(state.graphs.insert(Graph::default()))
    }

    // The child's nodes are cloned into the parent, and no handle is given for them.
    fn cuGraphAddChildGraphNode(
        _node: usize,
        graph: Handle,
        _after: usize,
        _after_count: usize,
        child: Handle,
    ) {
        let nodes = state.graphs.get(child).nodes.clone();
        state.graphs.get(graph).add_clones(&nodes);
        Ok(())
    }

    fn cuGraphDestroy(graph: Handle) {
        state.graphs.remove(graph, false).destroy();
        Ok(())
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) {
        executable.set(state.executables.insert(state.graphs.get(graph).instantiate()))
    }

    fn cuGraphExecDestroy(executable: Handle) {
        state.executables.remove(executable, false).destroy();
        Ok(())
    }

    fn cuGraphUpload(executable: Handle, stream: Handle) {
        state.executables.get(executable);
        state.resolve(thread, stream).map(drop)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let stream = state.resolve(thread, stream)?;
        state.launch_graph(executable, stream)
    }
}
