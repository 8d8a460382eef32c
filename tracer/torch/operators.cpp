// The operator recorder's entry points, for python/oddrank/_operators.py. There is one build for each release of
// PyTorch, compiled as one unit. The rules in tracer/recorder/recorder.h apply.
#include <pthread.h>

#include <cmath>
#include <sstream>

#include "tracer/base/system_calls.h"
#include "tracer/torch/thread_tracer.h"

namespace {

using namespace oddrank;
using namespace oddrank::ops;

// This is a plain pointer, because the main thread runs operators after thread_local destructors have run.
__thread ThreadTracer* own_tracer = nullptr;

ThreadTracer& tracer() {
  if (own_tracer != nullptr) return *own_tracer;
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void*) { delete std::exchange(own_tracer, nullptr); });
    return created;
  }();
  own_tracer = new ThreadTracer;
  pthread_setspecific(key, own_tracer);
  return *own_tracer;
}

struct RangeContext final : at::ObserverContext {
  std::shared_ptr<std::atomic<bool>> has_ended;
};

void note_failure(const std::exception& error) {
  // The text may name the tensor, and there would then be a note for each.
  static std::atomic<bool> has_noted{false};
  if (has_noted.exchange(true)) return;
  const std::string_view text = error.what();
  tracing.recorder->note(NoteKind::kRemark,
                         "some operators were not recorded in full. The first failed with: " +
                             std::string(text.substr(0, std::min<std::size_t>(text.find('\n'), 200))));
}

std::unique_ptr<at::ObserverContext> on_begin(const at::RecordFunction& call) {
  ThreadTracer& thread = tracer();
  if (thread.is_deaf()) return nullptr;
  try {
    auto has_ended = thread.begin(call);
    if (!has_ended) return nullptr;
    auto context = std::make_unique<RangeContext>();
    context->has_ended = std::move(has_ended);
    return context;
  } catch (const std::exception& error) {
    note_failure(error);
    return nullptr;
  }
}

void on_end(const at::RecordFunction& call, at::ObserverContext* context) {
  ThreadTracer& thread = tracer();
  const bool is_hiding_call = thread.hiding_call == &call;
  if (thread.hiding_call != nullptr && !is_hiding_call && context == nullptr) return;
  try {
    if (!thread.end(call) && context != nullptr) *static_cast<RangeContext*>(context)->has_ended = true;
  } catch (const std::exception& error) {
    thread.abandon(call);
    note_failure(error);
  }
}

std::atomic<decltype(&at::getStepCallbacksUnlessEmpty)> find_all_callbacks;

// Most operators run within another, and are not shown. The dispatcher would still box their arguments and results, so
// it is told that nobody listens to them, unless a profiler does.
std::optional<at::StepCallbacks> find_callbacks(at::RecordScope scope) {
  std::optional<at::StepCallbacks> found = find_all_callbacks.load()(scope);
  const bool is_alone = found && found->callbacks_.size() == 1 && found->callbacks_[0].start_ == on_begin;
  if (is_alone && own_tracer != nullptr && own_tracer->is_deaf()) found.reset();
  return found;
}

void spare_inner_operators() {
  // The original's address is taken first, since this library's own import is redirected too.
  find_all_callbacks = &at::getStepCallbacksUnlessEmpty;
  tracing.recorder->redirect_imports([](std::string_view name) {
    const bool is_wanted = name == "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE";
    return is_wanted ? reinterpret_cast<void*>(&find_callbacks) : nullptr;
  });
}

// A forked child allocates tensors too, so it must not inherit a lock that another thread held.
template <auto kAction>
void on_all_locks() {
  for (SpinLock* lock :
       {&module_names.lock, &layouts.lock, &operator_table.lock, &origins.lock, &active_captures.lock,
        &fingerprints.lock, &parameter_names.lock, &step_watch.lock, &CountingAllocator::instance().lock}) {
    (lock->*kAction)();
  }
}

// The callback costs every operator something, so it is installed only while someone listens.
void count_listeners(int change) {
  static int listeners = 0;
  static at::CallbackHandle handle = 0;
  listeners += change;
  if (listeners == 0) at::removeCallback(handle);
  if (listeners != 1 || change < 0) return;
  handle = at::addGlobalCallback(at::RecordFunctionCallback(on_begin, on_end)
                                     .needsInputs(true)
                                     .needsOutputs(true)
                                     .scopes({at::RecordScope::FUNCTION, at::RecordScope::USER_SCOPE}));
}

at::Tensor tensor_at(PyObject* address) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return at::Tensor(Pointer::unsafe_reclaim_from_nonowning(static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address))));
}

// Has the tensor's fingerprint taken for a claim. 0 if there is no tensor, or it cannot be read.
std::uint64_t ticket_for(PyObject* address) {
  if (PyLong_AsVoidPtr(address) == nullptr) return 0;
  const at::Tensor tensor = tensor_at(address);
  const auto view = view_of(tensor);
  const std::uint64_t ticket = view ? fingerprints.new_ticket(ticket_flags::kForClaim) : 0;
  if (view) Fingerprints::take_later(tensor, *view, ticket);
  return ticket;
}

// A tensor comes as a list that holds its address, and any text as bytes.
c10::IValue value_of(PyObject* object) {
  if (PyList_Check(object)) return tensor_at(PyList_GetItem(object, 0));
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) return static_cast<std::int64_t>(PyLong_AsUnsignedLongLongMask(object));
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  return object == Py_None ? c10::IValue() : std::string(PythonAccess::text_of(object));
}

using CaptureHandle = std::shared_ptr<Capture>;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// All of these are called with the GIL.
void oddrank_ops_attach(Recorder* recorder, const python::Interpreter* interpreter, void* fingerprint,
                        void* fingerprint_on_device, PyObject* module_call, PyObject* name_modules,
                        PyObject* describe_spec, PyObject* set_eval_frame) {
  for (PyObject* kept : {module_call, name_modules, describe_spec, set_eval_frame}) Py_IncRef(kept);
  tracing.recorder = recorder;
  tracing.interpreter = interpreter;
  tracing.fingerprint = reinterpret_cast<decltype(tracing.fingerprint)>(fingerprint);
  tracing.fingerprint_on_device = reinterpret_cast<decltype(tracing.fingerprint_on_device)>(fingerprint_on_device);
  tracing.module_call = module_call;
  tracing.name_modules = name_modules;
  tracing.describe_spec = describe_spec;
  tracing.set_eval_frame = set_eval_frame;
  pthread_atfork(on_all_locks<&SpinLock::lock>, on_all_locks<&SpinLock::unlock>, on_all_locks<&SpinLock::unlock>);
  spare_inner_operators();
}

// Called whenever more is known of the rank, which is negative until then. The patterns are one on a line.
void oddrank_ops_record(int rank, const char* ranks, const char* steps, const char* module_patterns,
                        bool takes_values) {
  static bool is_listening = false;

  tracing.writes_log =
      rank < 0 || NumberSet::parse(ranks).value_or(NumberSet()).contains(static_cast<std::uint32_t>(rank));
  if (tracing.writes_log != is_listening && !tracing.writes_log) count_listeners(-1);
  if (std::exchange(is_listening, tracing.writes_log) || !is_listening) return;
  static std::once_flag once;
  std::call_once(once, [&] {
    tracing.takes_values = takes_values;
    tracing.steps = NumberSet::parse(steps).value_or(NumberSet());
    std::istringstream lines(module_patterns);
    for (std::string line; std::getline(lines, line);) tracing.module_patterns.push_back(line);
    if (tracing.recorder->step() == kNoStep) tracing.recorder->step() = 0;
    CountingAllocator::instance().install();
  });
  count_listeners(1);
}

void oddrank_ops_learn_dtensor(PyObject* type, PyObject* spec_slot) {
  Py_IncRef(type);
  if (const Py_ssize_t offset = tracing.interpreter->offset_of_slot(spec_slot); offset != 0)
    layouts.learn(reinterpret_cast<PyTypeObject*>(type), offset);
}

void oddrank_ops_suspend(int change) { tracer().suspensions += change; }

void oddrank_ops_set_step(unsigned step) {
  tracing.counts_steps = false;
  tracer().finish_modules();
  tracing.recorder->step() = step;
}

// Each triple is a keyword or None, a value, and whether the scope writes to that value.
void oddrank_ops_begin(const char* kind, const char* name, PyObject* triples) {
  std::vector<c10::IValue> inputs;
  std::vector<c10::IValue> written;
  std::vector<NameId> keywords;
  for (Py_ssize_t index = 0; index < PyList_Size(triples); ++index) {
    PyObject* triple = PyList_GetItem(triples, index);
    keywords.push_back(PyTuple_GetItem(triple, 0) != Py_None ? intern(PythonAccess::text_of(PyTuple_GetItem(triple, 0)))
                                                             : 0);
    inputs.push_back(value_of(PyTuple_GetItem(triple, 1)));
    if (PyTuple_GetItem(triple, 2) == Py_True) written.push_back(inputs.back());
  }
  try {
    tracer().begin_scope(named<ScopeKind>(kScopeKindNames, kind), name, Inputs(inputs.data(), inputs.size()), keywords,
                         std::move(written));
  } catch (const std::exception& error) {
    note_failure(error);
  }
}

void oddrank_ops_end() {
  try {
    tracer().end_scope();
  } catch (const std::exception& error) {
    note_failure(error);
  }
}

// Called as the program ends, to finish the modules and fingerprints that no later operator will pick up.
void oddrank_ops_finish() {
  tracer().finish_modules();
  ValueWatch::before_unseen_work();
}

void oddrank_ops_compilation(const char* stage, const char* function, const char* detail) {
  tracing.recorder->compilation(named<CompilationStage>(kCompilationStageNames, stage), function, detail);
}

void oddrank_ops_learn_parameter(PyObject* address, const char* name) {
  parameter_names.learn(tensor_at(address), intern(name));
}

void oddrank_ops_watch_steps(PyObject* on_moment) {
  Py_IncRef(on_moment);
  tracing.on_moment = on_moment;
}

void oddrank_ops_want(unsigned moments) { step_watch.wanted = moments; }
std::uint64_t oddrank_ops_reductions() { return step_watch.reductions; }
std::uint64_t oddrank_ops_reductions_in_backward() { return step_watch.reductions_in_backward; }
std::uint64_t oddrank_ops_calls_by_hand() { return step_watch.calls_by_hand; }
std::uint64_t oddrank_ops_fingerprint(PyObject* address) { return ticket_for(address); }

// For a fingerprint that Python takes. It follows with oddrank_ops_deliver, and its norm is NaN if the tensor has one.
std::uint64_t oddrank_ops_new_ticket() { return fingerprints.new_ticket(ticket_flags::kForClaim); }
void oddrank_ops_deliver(std::uint64_t ticket, bool is_taken, std::uint64_t hash, double norm) {
  const std::uint64_t nans = !is_taken ? format::Fingerprint::kNotTaken : std::isnan(norm) ? 1 : 0;
  tracing.recorder->fingerprint({ticket, hash, std::isfinite(norm) ? norm : 0, nans, std::isinf(norm) ? 1U : 0U});
}

bool oddrank_ops_is_selected(const char* name) { return is_module_selected(tracing.module_patterns, name); }
std::uint64_t oddrank_ops_collectives_on(GroupId group) { return tracing.recorder->collectives_on(group); }

void oddrank_ops_mark_stepped(PyObject* address) { tracer().values.mark_stepped(tensor_at(address)); }

// `numbers` holds the Layout's numbers up to `copies`, its flags, and three for each axis. `texts` holds its names.
void oddrank_ops_layout(PyObject* address, bool is_replicated, PyObject* numbers, PyObject* texts) {
  const auto place = tracer().whereabouts();
  if (!place) return;
  const auto number = [&](Py_ssize_t index) { return PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(numbers, index)); };
  const auto name = [&](Py_ssize_t index) {
    const std::string_view text = PythonAccess::text_of(PyTuple_GetItem(texts, index));
    return text.empty() ? 0 : intern(text);
  };
  constexpr Py_ssize_t kFirstAxis = 7;
  std::vector<format::Axis> axes;
  for (Py_ssize_t index = kFirstAxis; index < PyTuple_Size(numbers); index += 3) {
    axes.push_back({static_cast<std::int64_t>(number(index)), static_cast<std::int64_t>(number(index + 1)),
                    static_cast<std::int64_t>(number(index + 2))});
  }
  const at::Tensor local = tensor_at(address);
  const bool has_values = is_replicated && tracing.takes_values && tracing.steps.contains(place->first.step) &&
                          view_of(local) && !tracer().values.is_fresh(local);
  tracing.recorder->layout(
      {.ranks_key = number(0),
       .moment = number(1),
       .mesh_key = number(2),
       .replica_key = number(3),
       .ticket = has_values ? ticket_for(address) : 0,
       .position = place->first,
       .site = place->second,
       .members = static_cast<std::uint32_t>(number(4)),
       .copies = static_cast<std::uint32_t>(number(5)),
       .name = name(0),
       .type = type_name(local.scalar_type()),
       .mesh = name(1),
       .placements = name(2),
       .target = name(3),
       .flags = static_cast<std::uint8_t>(number(6) | (local.is_cpu() ? 0 : claim_flags::kOnDevice))},
      axes);
}

// Each of `listed` is a Tensor of python/oddrank/_training/claims.py.
void oddrank_ops_replicas(std::uint64_t key, std::uint64_t moment, unsigned members, const char* bond, unsigned flags,
                          PyObject* listed, const char* settings) {
  const auto place = tracer().whereabouts();
  if (!place) return;
  std::vector<format::Replica> tensors;
  std::vector<format::Training> training;
  for (Py_ssize_t index = 0; index < PyList_Size(listed); ++index) {
    const auto item = [&](Py_ssize_t field) { return PyTuple_GetItem(PyList_GetItem(listed, index), field); };
    const auto ticket = [&](Py_ssize_t field) { return PyLong_AsUnsignedLongLongMask(item(field)); };
    tensors.push_back({ticket(1), item(2) == Py_None ? format::Replica::kNoGradient : ticket(2),
                       intern(PythonAccess::text_of(item(0)))});
    if ((flags & claim_flags::kHasTraining) == 0) continue;
    const at::Tensor parameter = tensor_at(item(4));
    const at::Tensor gradient = PyLong_AsVoidPtr(item(5)) != nullptr ? tensor_at(item(5)) : at::Tensor();
    std::uint64_t shape = 0;
    for (const std::int64_t size : parameter.sizes()) shape = mix(shape, static_cast<std::uint64_t>(size));
    training.push_back({ticket(3), static_cast<std::uint64_t>(parameter.numel()), static_cast<std::uint32_t>(shape),
                        step_watch.history_of(parameter, gradient)});
  }
  tracing.recorder->replicas(
      {key, moment, place->first, place->second, tracer().id(), members, static_cast<std::uint16_t>(tensors.size()),
       named<Bond>(kBondNames, bond), static_cast<std::uint8_t>(flags | step_watch.flags())},
      tensors, settings, training);
}

CaptureHandle* oddrank_capture_new(bool numbers_tensors, bool keeps_results, bool keeps_real, bool keeps_fake) {
  return new CaptureHandle(
      std::make_shared<Capture>(Capture::Options{numbers_tensors, keeps_results, keeps_real, keeps_fake}));
}

void oddrank_capture_start(CaptureHandle* capture) {
  active_captures.add(*capture, own_thread_id());
  count_listeners(1);
}

void oddrank_capture_stop(CaptureHandle* capture) {
  active_captures.remove(capture->get());
  (*capture)->stop();
  count_listeners(-1);
}

void oddrank_capture_delete(CaptureHandle* capture) { delete capture; }
std::int64_t oddrank_capture_size(CaptureHandle* capture) { return static_cast<std::int64_t>((*capture)->size()); }
std::int64_t oddrank_capture_running(CaptureHandle* capture, const char* name) {
  return tracer().running_entry(capture->get(), name);
}
std::int64_t oddrank_capture_number(CaptureHandle* capture, PyObject* address) {
  return static_cast<std::int64_t>((*capture)->number_of(tensor_at(address)));
}

PyObject* oddrank_capture_describe(CaptureHandle* capture, std::int64_t first) {
  const std::string text = (*capture)->describe_from(static_cast<std::size_t>(first));
  return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
}

}  // extern "C"
#pragma GCC visibility pop
