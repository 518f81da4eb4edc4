//! Made-up traces, as files.

use std::io::Write;

use tempfile::NamedTempFile;

pub const HEADER: &str = "type,kind,name,thread,depth,stream,begin_ns,end_ns,correlation,bytes";

/// Two threads, two streams, every kind of call, a range inside itself and a backlog.
pub const EVERYTHING: &str = "
    range,user,step,0,0,,0,900000,,
    range,op,load,0,1,,10000,100000,,
    api,copy,cudaMemcpyAsync,0,2,,20000,30000,1,
    api,memset,cudaMemsetAsync,0,2,,40000,41000,2,
    api,memset,cudaMemsetAsync,0,2,,50000,51000,3,
    api,sync,cudaStreamSynchronize,0,2,,60000,90000,4,
    range,module,layer,0,1,,200000,400000,,
    api,launch,cudaLaunchKernel,0,2,,210000,220000,5,
    range,module,layer,0,2,,250000,300000,,
    api,graph,cudaGraphLaunch,0,3,,260000,270000,6,
    range,op,backward,1,0,,280000,500000,,
    api,launch,cudaLaunchKernel,1,1,,290000,300000,7,
    api,copy,cudaMemcpyAsync,0,1,,600000,610000,8,
    api,sync,cudaDeviceSynchronize,0,0,,910000,920000,9,
    gpu,kernel,earlier,,,7,0,9000,,
    gpu,h2d,pinned,,,22,31000,36000,1,4096
    gpu,memset,memset,,,22,42000,43000,2,160
    gpu,kernel,gemm,,,7,221000,251000,5,
    gpu,kernel,gemm,,,7,271000,291000,6,
    gpu,d2d,device,,,7,292000,299000,6,1000000
    gpu,kernel,gemm_backward,,,22,301000,351000,7,
    gpu,d2h,pageable,,,7,605000,607000,8,4";

/// A file with the header and these rows.
pub fn trace_file(rows: &str) -> NamedTempFile {
    let rows: Vec<&str> = rows.trim().lines().map(str::trim).collect();
    file(&format!("{HEADER}\n{}\n", rows.join("\n")))
}

pub fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(".csv").expect("a scratch file");
    file.write_all(text.as_bytes()).expect("the trace is written");
    file
}
