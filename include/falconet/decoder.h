/* The C API for generating tokens from a language or speech model. It follows the conventions of
 * falconet.h, and decoder.hpp describes each option and call in full.
 *
 *     falconet_decoder_generate(decoder, prompt, prompt_length, &options);
 *     while (falconet_decoder_next(decoder, &token) == FALCONET_OK && token != FALCONET_NO_TOKEN)
 */

#ifndef FALCONET_DECODER_H
#define FALCONET_DECODER_H

#include "falconet/falconet.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Holds a history of tokens and its KV cache. Calls on one decoder are serialised. */
typedef struct falconet_decoder falconet_decoder;

/* A token's number in the model's vocabulary. */
typedef int32_t falconet_token;
enum { FALCONET_NO_TOKEN = -1 };

/* The role of an input or output whose name is unusual: "tokens", "positions", "mask",
 * "past_length", "total_length", "encoder_output", "encoder_mask" or "logits". */
typedef struct falconet_role {
  const char* name;
  const char* role;
} falconet_role;

typedef struct falconet_decoder_options {
  size_t struct_size;
  const falconet_session_options* session; /* For the sessions that the decoder makes. */
  const falconet_model_options* model;     /* For the files that it opens. */
  const char* cache_dtype;                 /* "auto", "float16" or "float32". */
  int64_t context_length;                  /* By default, from the settings or the cache's size. */
  int64_t chunk_size;                      /* The most tokens of a prompt that one run reads. */
  const char* settings; /* The folder of the JSON files. By default, the model's own. */
  const falconet_role* roles;
  size_t role_count;
  const falconet_model* encoder; /* By default it is found beside the decoder's file. */
} falconet_decoder_options;

typedef struct falconet_generate_options {
  size_t struct_size;
  int64_t max_tokens; /* By default, only a stop token ends the generation. */
  /* Without any of these three, the likeliest token is always taken. The temperature is 1 by
   * default if either of the others is set. */
  double temperature;
  int64_t top_k;
  double top_p;
  double repetition_penalty;
  const uint64_t* seed; /* Makes sampling repeatable. */
  /* Null takes these from the settings. Any other pointer with a count of 0 means none. */
  const falconet_token* stop_tokens;
  size_t stop_token_count;
  const falconet_token* suppressed_tokens;
  size_t suppressed_token_count;
  /* The tokens with which an encoder-decoder's history starts. By default, the settings'. */
  const falconet_token* prefix;
  size_t prefix_count;
} falconet_generate_options;

/* Open the folder of an export, one .onnx or .tflite file, or a model. `options` may be null. */
FALCONET_API falconet_status falconet_decoder_open(const char* path,
                                                   const falconet_decoder_options* options,
                                                   falconet_decoder** decoder);
FALCONET_API falconet_status falconet_decoder_create(const falconet_model* model,
                                                     const falconet_decoder_options* options,
                                                     falconet_decoder** decoder);

/* Null is ignored. */
FALCONET_API void falconet_decoder_free(falconet_decoder* decoder);

/* Adds a prompt to the history. An encoder-decoder model instead gives it to the encoder, and
 * starts a new history. The second is for an encoder that takes features, such as Whisper's. */
FALCONET_API falconet_status falconet_decoder_read(falconet_decoder* decoder,
                                                   const falconet_token* prompt, size_t count);
FALCONET_API falconet_status falconet_decoder_read_features(falconet_decoder* decoder,
                                                            const falconet_tensor* features);

/* Reads the prompt, which may be empty, and starts a generation. `options` may be null. */
FALCONET_API falconet_status falconet_decoder_generate(falconet_decoder* decoder,
                                                       const falconet_token* prompt, size_t count,
                                                       const falconet_generate_options* options);

/* Computes the generation's next token, and adds it to the history. It gives FALCONET_NO_TOKEN
 * after a stop token or `max_tokens`, and fails with FALCONET_LIMIT if the context is full. */
FALCONET_API falconet_status falconet_decoder_next(falconet_decoder* decoder,
                                                   falconet_token* token);

/* Adds tokens to the history, and describes float32 [count, vocabulary]: the logits for the token
 * that follows each. Its pointers last until this is next called for the decoder. */
FALCONET_API falconet_status falconet_decoder_logits(falconet_decoder* decoder,
                                                     const falconet_token* tokens, size_t count,
                                                     falconet_tensor* logits);

/* Gives a copy of the history, which lasts until this is next called for the decoder. */
FALCONET_API falconet_status falconet_decoder_history(falconet_decoder* decoder,
                                                      const falconet_token** tokens, size_t* count);

/* Keeps the first `length` tokens of the history. */
FALCONET_API falconet_status falconet_decoder_truncate(falconet_decoder* decoder, int64_t length);

/* Empties the history, and forgets the encoder's input. */
FALCONET_API falconet_status falconet_decoder_reset(falconet_decoder* decoder);

/* The most tokens that the history may hold, or 0 if that isn't known. */
FALCONET_API int64_t falconet_decoder_context_length(const falconet_decoder* decoder);

/* Makes the call or generation in progress fail with FALCONET_CANCELLED. Any thread may call this,
 * and so may a signal handler. Null is ignored. */
FALCONET_API void falconet_decoder_cancel(falconet_decoder* decoder);

#ifdef __cplusplus
}
#endif

#endif
