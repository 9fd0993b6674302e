import {
  type CapabilityRule,
  createAttributePattern,
  createPrefixPattern,
  type ExternalReference,
  isEscapingReference,
} from "./rules.js";

const NETWORK = `socket _socket ssl _ssl socketserver http urllib.request urllib.robotparser ftplib smtplib smtpd
  poplib imaplib nntplib telnetlib xmlrpc wsgiref asyncore asynchat webbrowser antigravity syslog requests httpx
  aiohttp urllib3 websocket websockets grpc paramiko boto3 botocore zmq redis pymongo psycopg% pymysql openai
  anthropic huggingface_hub torch.hub sklearn.datasets.fetch_% scipy.datasets numpy.lib.npyio.DataSource
  numpy.DataSource logging.handlers.%Socket% logging.handlers.Datagram% logging.handlers.HTTP%
  logging.handlers.SMTP% logging.handlers.SysLog% asyncio.open_%connection asyncio.start_%server`;
const PROCESSES = `subprocess _posixsubprocess multiprocessing _multiprocessing pty pipes _winapi venv ensurepip pip
  distutils setuptools psutil pexpect sh plumbum loky ray dask joblib.Parallel concurrent.futures.process
  concurrent.futures.ProcessPoolExecutor asyncio.subprocess asyncio.create_subprocess_% torch.multiprocessing`;
const FILE_WRITES = `tempfile shutil sqlite3 _sqlite3 dbm mailbox py_compile compileall zipapp fileinput
  logging.FileHandler logging.handlers numpy.save% numpy.memmap numpy.lib.format.open_memmap scipy.io.%write
  scipy.io.savemat scipy.io.wavfile.write scipy.sparse.save_npz joblib.dump joblib.Memory torch.save
  pandas.ExcelWriter pandas.HDFStore`;
const DYNAMIC_CODE = `importlib imp runpy zipimport pkgutil code codeop pdb bdb doctest pydoc trace profile cProfile
  marshal shelve dill cloudpickle pickle.load% pickle.Unpickler _pickle timeit.timeit timeit.repeat timeit.Timer
  types.CodeType types.FunctionType types.LambdaType inspect.currentframe inspect.stack inspect.getmembers%
  inspect.getattr_static gc.get_objects gc.get_refer% site logging.config __main__ sys.modules sys.meta_path
  sys.path_hooks sys._getframe sys.settrace sys.setprofile sys.breakpointhook joblib.load torch.load pandas.eval
  pandas.read_pickle yaml.unsafe_% yaml.load sympy.sympify sympy.parse_expr`;
const NATIVE_CALLS = `ctypes _ctypes cffi _cffi_backend mmap fcntl cython Cython pyximport cppyy llvmlite
  numpy.ctypeslib numpy.f2py scipy.LowLevelCallable torch.utils.cpp_extension`;

const OS_READS = `path environ% getenv% get% cpu_count process_cpu_count sched_get% listdir scandir walk %stat access
  readlink fspath fsencode fsdecode PathLike DirEntry sep linesep pathsep curdir pardir devnull name urandom times
  uname sysconf strerror error isatty read close`;
const OS_WRITES = `open fdopen %write% remove% unlink rename% replace mkdir makedirs rmdir mkfifo mknod link symlink
  %chmod %chown %truncate utime sendfile copy_file_range dup% O_%`;
const WRITING_METHODS = `write_text write_bytes touch mkdir rmdir unlink symlink_to hardlink_to chmod tofile savefig
  imsave imwrite save_model extractall to_pickle to_excel to_hdf to_sql to_feather to_stata`;
const INTERNALS = `__subclasses__ __globals__ __builtins__ __code__ __loader__ __import__ __getattribute__ __self__
  f_globals f_builtins f_back gi_frame tb_frame`;
const FILE_OPEN_FUNCTIONS = `builtins.open io.open io.FileIO _io.open _io.FileIO codecs.open gzip.open gzip.GzipFile bz2.open
  bz2.BZ2File lzma.open lzma.LZMAFile tarfile.open tarfile.TarFile zipfile.ZipFile wave.open h5py.File`;

/** Modules that are reachable as attributes of other modules, such as `random._os`. */
const REEXPORT_PATTERN = /^.*\._?(?=(os|sys|subprocess|socket|ctypes|shutil|importlib|builtins|bltns)(\.|$))/;

export function createPythonRules(references: ExternalReference[]): CapabilityRule[] {
  const hasPaths = references.some(({ name }) => name.startsWith("pathlib"));
  return [
    [createAttributePattern(INTERNALS), "dynamic_code"],
    [/\.\*/, "dynamic_code", ({ use }) => use !== "import"],
    [createPrefixPattern("", NETWORK), "network"],
    [createPrefixPattern("", PROCESSES), "processes"],
    [createPrefixPattern("", FILE_WRITES), "file_writes"],
    [createPrefixPattern("", DYNAMIC_CODE), "dynamic_code"],
    [createPrefixPattern("", NATIVE_CALLS), "native_calls"],
    [createPrefixPattern("builtins.", "eval exec compile breakpoint globals getattr"), "dynamic_code"],
    [/^(os|posix|nt|sys|builtins|io|pickle|asyncio)(\.__dict__.*)?$/, "dynamic_code", isEscapingReference],
    [/^operator\.(attrgetter|methodcaller)$/, "dynamic_code", accessesUnknownAttribute],
    [
      /^numpy\.load$/,
      "dynamic_code",
      ({ keywords = {} }) => "allow_pickle" in keywords && keywords.allow_pickle !== "False",
    ],
    [createPrefixPattern("os.", OS_READS), undefined],
    [createPrefixPattern("os.", OS_WRITES), "file_writes"],
    [/^(os|posix|nt)\./, "processes"],
    [createPrefixPattern("", FILE_OPEN_FUNCTIONS), "file_writes", (reference) => mayWrite(reference, 1)],
    [
      /^(\?|pathlib)\..*\bopen$/,
      "file_writes",
      (reference) => reference.use === "call" && mayWrite(reference, 0),
    ],
    [
      createAttributePattern(WRITING_METHODS),
      "file_writes",
      ({ use, name }) => use === "call" || !/\.touch\b/.test(name),
    ],
    [/\.to_(csv|json|parquet|html|xml|latex|markdown)$/, "file_writes", hasDestination],
    [/^\?.*\.save$/, "file_writes", ({ args = [] }) => /\.[a-z]\w*$/i.test(args[0] ?? "")],
    // A string's replace takes two arguments.
    [/^\?.*\.(rename|replace)$/, "file_writes", ({ args }) => hasPaths && args?.length === 1],
    [/^logging\.basicConfig$/, "file_writes", ({ keywords = {} }) => "filename" in keywords],
    [
      createAttributePattern("create_connection create_server create_datagram_endpoint sock_connect"),
      "network",
    ],
    [createAttributePattern("subprocess_exec subprocess_shell"), "processes"],
    [/^(pandas|numpy)\./, "network", hasUrlArgument],
  ];
}

/** Converts `name` to the canonical form that the rules match. */
export function normalizePythonName(name: string): string {
  return name.startsWith("?") || name.startsWith("builtins.") ? name : name.replace(REEXPORT_PATTERN, "");
}

function mayWrite({ use, args = [], keywords = {} }: ExternalReference, modeIndex: number): boolean {
  if (use !== "call") return use === "value";
  const mode = "mode" in keywords ? keywords.mode : args[modeIndex];
  return mode === null || /^[^:]*[wax+]/.test(mode ?? "r");
}

function hasDestination({ use, args = [], keywords = {} }: ExternalReference): boolean {
  return use !== "call" || args.length > 0 || Object.keys(keywords).some((key) => /^(path|buf)/.test(key));
}

function hasUrlArgument({ args = [], keywords = {} }: ExternalReference): boolean {
  return [...args, ...Object.values(keywords)].some((text) => /^(https?|ftp|s3|gs):\/\//.test(text ?? ""));
}

function accessesUnknownAttribute({ use, args = [] }: ExternalReference): boolean {
  return use === "value" || args.some((name) => name === null || name.includes("__"));
}
