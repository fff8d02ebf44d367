// An extension library that needs no MXNet and misbehaves on request. It exports the C interface
// directly. Its arrays hold Float32, and its operators obey the attribute "fault".
//
//   -DVERSION=n   the interface version (11)
//   -DINCOMPLETE  leaves an entry point out
//   -DINVALID     registers an operator without its inference
//   -DUNLINKED    calls a function that nothing defines
//   -DSCALE=x     what `add` multiplies its sum by (1)

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>

#ifndef VERSION
#define VERSION 11
#endif
#ifndef SCALE
#define SCALE 1
#endif

namespace {

using Texts = const char* const*;
using Allocate = void* (*)(void*, int);
using AllocateSparse = void (*)(void*, int, int, int, void**, int64_t**, int64_t**);
using AllocateParameter = void (*)(const void*, const int64_t*, int, const char*, int, int,
                                   const char*, int, void**);

struct Thrown : std::exception {
  const char* what() const noexcept override { return "thrown on request"; }
};

const char* messages[4096];
int message_count = 0;
int live_states = 0, states_made = 0;

int fail(const char* message) {
  messages[message_count++] = message;
  return 0;
}

struct Attrs {
  Texts keys, values;
  int count;
  const char* get(const char* key, const char* otherwise = "") const {
    for (int i = 0; i < count; ++i) {
      if (!strcmp(keys[i], key)) return values[i];
    }
    return otherwise;
  }
  bool is(const char* fault) const { return !strcmp(get("fault"), fault); }
};

struct Arrays {
  const int64_t** shapes;
  int* ranks;
  float** data;
  size_t* versions;
  int count;
  int* storage;
  int64_t **indices, **offsets, *index_counts, *offset_counts;
  int64_t size(int i) const {
    int64_t size = 1;
    for (int axis = 0; axis < ranks[i]; ++axis) size *= shapes[i][axis];
    return size;
  }
};

struct Call {
  Attrs attrs;
  Arrays in, out;
  Allocate workspace;
  AllocateSparse sparse;
  void *workspace_host, *sparse_host;
  const uint64_t* generator;
};

struct State {
  float first;
};

// Touches every page of a local array, from the top down.
__attribute__((noinline)) void use_stack() {
  volatile char local[7 << 20];
  for (int i = sizeof local - 1; i >= 0; i -= 1024) local[i] = 1;
}

// SCALE * (a + b), through two blocks of workspace.
int add(const Call& c) {
  if (c.attrs.is("stack")) use_stack();
  usleep(1000 * atoi(c.attrs.get("sleep")));
  if (c.attrs.is("fail")) return fail("failed on request");
  if (c.attrs.is("throw")) throw Thrown();
  int bytes = c.attrs.is("workspace") ? -1 : 4 * c.in.size(0);
  float* copies[2];
  for (int k = 0; k < 2; ++k) {
    copies[k] = static_cast<float*>(c.workspace(c.workspace_host, bytes));
    memcpy(copies[k], c.in.data[k], bytes);
  }
  for (int i = 0; i < bytes / 4; ++i) c.out.data[0][i] = SCALE * (copies[0][i] + copies[1][i]);
  return 1;
}

// Overwrites the gradient of every input with that of the output.
int pass_back(const Call& c) {
  for (int k = 0; k < c.out.count; ++k) memcpy(c.out.data[k], c.in.data[0], 4 * c.in.size(0));
  return 1;
}

// Adds the second input to the first in place, and gives the result.
int accumulate(const Call& c) {
  for (int i = 0; i < c.in.size(0); ++i) c.out.data[0][i] = c.in.data[0][i] += c.in.data[1][i];
  return 1;
}

// Gives the live states, the states ever made, and bits of the input's version and of the first
// word of the first generator.
int probe(const Call& c) {
  float facts[] = {float(live_states), float(states_made), float(c.in.versions[0] % 16777213),
                   float(*c.generator % 16777216)};
  memcpy(c.out.data[0], facts, sizeof facts);
  return 1;
}

// Twice an array in any storage. As its own backward, it doubles the output's gradient.
int twice(const Call& c) {
  int64_t values = c.in.size(0), stored = c.in.index_counts[0], rows = c.in.offset_counts[0];
  void* data = c.out.data[0];
  if (c.in.storage[0] != 0) {
    int64_t *indices, *offsets = nullptr;
    c.sparse(c.sparse_host, 0, stored, rows + c.attrs.is("offsets"), &data, &indices, &offsets);
    for (int i = 0; i < stored; ++i) indices[i] = c.in.indices[0][i] + 99 * c.attrs.is("indices");
    for (int i = 0; i < rows; ++i) offsets[i] = c.in.offsets[0][i];
    values = rows ? stored : stored * values / c.in.shapes[0][0];
  }
  for (int i = 0; i < values; ++i) static_cast<float*>(data)[i] = 2 * c.in.data[0][i];
  return 1;
}

struct Operator {
  const char* name;
  int inputs;
  int (*forward)(const Call&);
  int (*backward)(const Call&);
  bool is(const char* other) const { return !strcmp(name, other); }
};

// Those without a forward are stateful: each output is the sum of the inputs, and each gradient the
// output's times the first element that forward saw.
Operator operators[] = {
    {"add", 2, add, pass_back},    {"accumulate", 2, accumulate, pass_back},
    {"probe", 1, probe, nullptr},  {"twice", 1, twice, twice},
    {"remember", 1, nullptr, nullptr}, {"sum_subgraph", 0, nullptr, nullptr},
};

const char* cpu = "cpu";

template <class T>
T* copy_of(const T* items, int count) {
  return static_cast<T*>(memcpy(malloc(count * sizeof(T) + 1), items, count * sizeof(T)));
}

}  // namespace

#define ATTRS Texts keys, Texts values, int count
#define ARRAYS(p) \
  const int64_t **p##shapes, int *p##ranks, float **p##data, int *, size_t *p##versions, Texts, int *, int p##count
#define COMPUTE                                                                                   \
  ARRAYS(i), ARRAYS(o), Allocate workspace, void *workspace_host, Allocate, void *, void *,       \
      AllocateSparse sparse, void *sparse_host, int *istorage, int *ostorage, int64_t **iindices, \
      int64_t **oindices, int64_t **ioffsets, int64_t **ooffsets, int64_t *in, int64_t *on,       \
      int64_t *im, int64_t *om, const uint64_t *generator, void *
#define TABLE(p) \
  {p##shapes, p##ranks, p##data, p##versions, p##count, p##storage, p##indices, p##offsets, p##n, p##m}
#define CALL(...) \
  Call { {__VA_ARGS__}, TABLE(i), TABLE(o), workspace, sparse, workspace_host, sparse_host, generator }
#define PARAMETERS(p) \
  Texts, int p##count, float *const *p##data, const void *, const int *, const int *, const size_t *, Texts, const int *

extern "C" {

#ifdef UNLINKED
int left_out();
int _opVersion() { return left_out(); }
#else
int _opVersion() { return VERSION; }
#endif
int initialize(int version) { return version >= 10900 || fail("it needs MXNet 1.9"); }
#ifndef INCOMPLETE
void _opCallFree(void* address) { free(address); }
#endif
#if VERSION > 7
int _msgSize() { return message_count; }
void _msgGet(int index, const char** message) { *message = messages[index]; }
#endif

int _opRegSize() { return sizeof operators / sizeof *operators; }

void _opRegGet(int index, const char** name, int* runs_subgraph, const char*** forward_devices,
               void** forward, int* forwards, const char*** backward_devices, void** backward,
               int* backwards, const char*** state_devices, void** create, int* creates,
               void** parse, void** type, void** storage, void** shape, void** mutate) {
  Operator* op = operators + index;
  *name = op->name;
  *runs_subgraph = op->is("sum_subgraph");
  *forward_devices = *backward_devices = *state_devices = &cpu;
  *forward = &op->forward, *forwards = op->forward != nullptr;
  *backward = &op->backward, *backwards = op->backward != nullptr;
  *create = &op->name, *creates = op->forward == nullptr;
  *parse = *type = *shape = *runs_subgraph ? nullptr : op;
  *storage = op->is("twice") ? op : nullptr;
  *mutate = op->is("accumulate") ? op : nullptr;
#ifdef INVALID
  if (op->is("twice")) *shape = nullptr;
#endif
}

int _opCallParseAttrs(Operator* op, ATTRS, int* inputs, int* outputs) {
  if (Attrs{keys, values, count}.is("parse")) throw Thrown();
  *inputs = op->inputs, *outputs = 1;
  return 1;
}

// Every input and the output are like the last input that is known.
int _opCallInferShape(Operator* op, Texts, Texts, int, unsigned** shapes, int* ranks, int inputs,
                      unsigned*** in_shapes, int** in_ranks, unsigned*** out_shapes,
                      int** out_ranks, int) {
  int known = inputs - 1;
  while (known > 0 && ranks[known] == 0) --known;
  if (ranks[known] > 3) return fail("it takes at most three dimensions");
  unsigned* rows[2];
  int rank[] = {ranks[known], ranks[known]};
  for (int i = 0; i < inputs; ++i) rows[i] = copy_of(shapes[known], rank[0]);
  *in_shapes = copy_of(rows, inputs), *in_ranks = copy_of(rank, inputs);
  const unsigned facts = 4;
  if (op->is("probe")) rank[0] = 1;
  rows[0] = copy_of(op->is("probe") ? &facts : shapes[known], rank[0]);
  *out_shapes = copy_of(rows, 1), *out_ranks = copy_of(rank, 1);
  return 1;
}

int _opCallInferType(Operator*, ATTRS, int* in_types, int inputs, int* out_types, int) {
  for (int i = 0; i < inputs; ++i) {
    if (in_types[i] != 0) return fail("it takes only Float32");
  }
  *out_types = Attrs{keys, values, count}.is("type") ? 12 : 0;
  return 1;
}

// Backward, with its three inputs, wants them all stored alike.
int _opCallInferSType(Operator*, Texts, Texts, int, int* in_kinds, int inputs, int* out_kinds, int) {
  *out_kinds = *in_kinds;
  return *in_kinds == in_kinds[inputs - 1];
}

int _opCallMutateInputs(Operator*, Texts, Texts, int, int** indices, int* count) {
  const int first = 0;
  *indices = copy_of(&first, *count = 1);
  return 1;
}

int _opCallFCompute(int (*function)(const Call&), ATTRS, COMPUTE) {
  return function(CALL(keys, values, count));
}

#if VERSION == 7
int _opCallCreateOpState(void*, ATTRS, State** state) {
#else
int _opCallCreateOpState(void*, ATTRS, const char*, int, unsigned**, int*, int, const int*,
                         State** state) {
#endif
  if (Attrs{keys, values, count}.is("state")) return 1;
  ++live_states, ++states_made;
  *state = new State;
  return 1;
}

#if VERSION > 10
void _opCallDestroyOpState(State* state) {
  --live_states;
  delete state;
}
#endif

int _opCallFStatefulCompute(int is_forward, State* state, COMPUTE) {
  Call c = CALL();
  if (is_forward) state->first = c.in.data[0][0];
  for (int k = 0; k < c.out.count; ++k) {
    for (int i = 0; i < c.out.size(k); ++i) {
      float sum = 0;
      for (int j = 0; j < c.in.count; ++j) sum += c.in.data[j][i];
      c.out.data[k][i] = is_forward ? sum : state->first * c.in.data[0][i];
    }
  }
  return 1;
}

// The partitioner "labelled" takes the nodes marked x in the option "labels". Its review refuses
// the subgraph numbered "reject", and notes the text of the others in their attribute "seen".
int _partRegSize() { return 1; }

int _partRegGetCount(int, const char** name) {
  *name = "labelled";
  return 1;
}

void _partRegGet(int, int, const char** strategy, void** supported, void** selector, void** review,
                 const char** op) {
  *strategy = "by_option", *op = "sum_subgraph";
  *supported = *review = &cpu, *selector = nullptr;
}

int _partCallSupportedOps(void*, const char*, int nodes, int* labels, ATTRS) {
  const char* marks = Attrs{keys, values, count}.get("labels");
  if (strlen(marks) != size_t(nodes)) return fail("it needs a label for each node");
  for (int i = 0; i < nodes; ++i) labels[i] = marks[i] == 'x' ? -1 : -2;
  return 1;
}

int _partCallReviewSubgraph(void*, const char* graph, int id, int* accept, ATTRS, char*** new_keys,
                            char*** new_values, int* new_count, PARAMETERS(a), PARAMETERS(x)) {
  *accept = id != atoi(Attrs{keys, values, count}.get("reject", "-1"));
  char *key = strdup("seen"), *value = strdup(graph);
  *new_keys = copy_of(&key, 1), *new_values = copy_of(&value, 1), *new_count = 1;
  return 1;
}

void _partCallCreateSelector() {}
void _partCallSelect() {}
void _partCallSelectInput() {}
void _partCallSelectOutput() {}
void _partCallFilter() {}
void _partCallReset() {}

// The pass "replace" gives the option "graph", or else its input. It negates the first element of
// each argument, and makes a parameter [7, 8] named by the option "allocate".
#ifndef PASS
#define PASS "replace"
#endif

int _passRegSize() { return 1; }

void _passRegGet(int, void** pass, const char** name) { *pass = &cpu, *name = PASS; }

int _passCallGraphPass(void*, const char* graph, char** result, ATTRS, const char*, PARAMETERS(a),
                       PARAMETERS(x), AllocateParameter allocate, const void* host) {
  Attrs options{keys, values, count};
  if (options.is("throw")) throw Thrown();
  for (int i = 0; i < acount; ++i) adata[i][0] *= -1;
  if (*options.get("allocate")) {
    const int64_t length = options.is("length") ? -2 : 2;
    const float initial[] = {7, 8};
    void* data;
    allocate(host, &length, 1, cpu, 0, 0, options.get("allocate"), 1, &data);
    memcpy(data, initial, sizeof initial);
  }
  *result = strdup(options.get("graph", graph));
  return 1;
}
}
