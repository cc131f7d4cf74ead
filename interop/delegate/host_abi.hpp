#pragma once

// The binary layout of what LiteRT shares with a classic delegate. LiteRT's structs grow only at
// their ends, so one that the host owns is declared only as far as the delegate reads it.

#include "tensor_abi.hpp"

namespace falconet::interop {

struct TfLiteContext;

/// The index that stands for an optional input that is left out.
constexpr int absent_tensor = -1;

struct TfLiteNode {
  TfLiteIntArray* inputs;
  TfLiteIntArray* outputs;
  TfLiteIntArray* intermediates;
  TfLiteIntArray* temporaries;
  void* user_data;
  /// A built-in operator's options, as a C struct.
  void* builtin_data;
  const void* custom_initial_data;
  int custom_initial_data_size;
};

/// An operator's kernel. It is passed by value, so it is declared whole.
struct TfLiteRegistration {
  void* (*init)(TfLiteContext* context, const char* buffer, std::size_t length);
  void (*free)(TfLiteContext* context, void* user_data);
  TfLiteStatus (*prepare)(TfLiteContext* context, TfLiteNode* node);
  TfLiteStatus (*invoke)(TfLiteContext* context, TfLiteNode* node);
  void* profiling_string;
  std::int32_t builtin_code;
  const char* custom_name;
  int version;
  void* registration_external;
  void* async_kernel;
  std::uint64_t inplace_operator;
};
static_assert(sizeof(void*) != 8 || sizeof(TfLiteRegistration) == 88);

struct TfLiteDelegate {
  /// The flag of a delegate whose kernels follow their inputs' shapes, and resize their outputs.
  static constexpr std::int64_t allow_dynamic_tensors = 1;

  void* data;
  TfLiteStatus (*Prepare)(TfLiteContext* context, TfLiteDelegate* delegate);
  void* CopyFromBufferHandle;
  void* CopyToBufferHandle;
  void* FreeBufferHandle;
  std::int64_t flags;
  void* opaque_delegate_builder;
};
static_assert(sizeof(void*) != 8 || sizeof(TfLiteDelegate) == 56);

/// One partition of the nodes that a delegate has claimed.
struct TfLiteDelegateParams {
  TfLiteDelegate* delegate;
  TfLiteIntArray* nodes_to_replace;
  TfLiteIntArray* input_tensors;
  TfLiteIntArray* output_tensors;
};

/// One subgraph of an interpreter. The functions that concern nodes work only during the delegate's
/// Prepare.
struct TfLiteContext {
  std::size_t tensors_size;
  TfLiteStatus (*GetExecutionPlan)(TfLiteContext*, TfLiteIntArray** plan);
  /// The host may move these between two calls of a kernel.
  TfLiteTensor* tensors;
  void* impl;
  /// Takes over `new_size`.
  TfLiteStatus (*ResizeTensor)(TfLiteContext*, TfLiteTensor* tensor, TfLiteIntArray* new_size);
  void (*ReportError)(TfLiteContext*, const char* format, ...);
  void* AddTensors;
  TfLiteStatus (*GetNodeAndRegistration)(TfLiteContext*, int index, TfLiteNode** node,
                                         TfLiteRegistration** registration);
  TfLiteStatus (*ReplaceNodeSubsetsWithDelegateKernels)(TfLiteContext*, TfLiteRegistration kernel,
                                                        const TfLiteIntArray* nodes,
                                                        TfLiteDelegate* delegate);
  int recommended_num_threads;
  void* GetExternalContext;
  void* SetExternalContext;
  bool allow_fp32_relax_to_fp16;
  void* profiler;
  void* AllocatePersistentBuffer;
  void* AllocateBufferForEval;
  void* RequestScratchBufferInArena;
  void* GetScratchBuffer;
  void* ResizeTensorExplicit;
  TfLiteStatus (*PreviewDelegatePartitioning)(TfLiteContext*, const TfLiteIntArray* nodes,
                                              TfLiteDelegateParams** partitions, int* count);
};

/// Throws unless a call to the host succeeded. The host has already reported the cause.
inline void check(TfLiteStatus status, const std::string& action) {
  if (status != TfLiteStatus::ok)
    throw Error(Error::Kind::unsupported, "LiteRT failed to " + action);
}

}  // namespace falconet::interop
