#include "decoder/cached_model.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "decoder/narrow_weights.hpp"
#include "decoder/signatures.hpp"
#include "decoder/spare_rows.hpp"
#include "runtime/decoder_transforms.hpp"
#include "runtime/model.hpp"

namespace falconet::decoder {
namespace {

/// Enough for matrix multiplication to run at full speed, while the activations stay in the cache
/// of the CPU.
constexpr int64_t default_chunk_size = 256;

/// A run for one token is bound by reading the weights, and takes about as long as this many tokens
/// of a prefill do.
constexpr int64_t prefill_tokens_per_decode = 8;

int64_t checked_count(std::string_view name, int64_t value, int64_t otherwise) {
  if (value < 0 || value > INT32_MAX) {
    fail(Error::Kind::invalid_argument, "`{}` is {}, but must be 1 to {}, or 0 for the default",
         name, value, INT32_MAX);
  }
  return value > 0 ? value : otherwise;
}

Model decode_model_of(const Model& file) {
  const std::string name = decode_signature(file);
  return name.empty() ? with_narrowest_weights(file) : signature_model(file, name);
}

Model with_cache_dtype(const Model& model, const Roles& roles, const DecoderOptions& options) {
  const auto ties = ties_to_narrow(model, roles, options);
  return ties.empty() ? model : with_float16_caches(model, ties);
}

/// Roles are found in several graphs, each of which may lack some of the names in the options. The
/// main graph must have them all, so that a misspelt one isn't ignored.
void check_option_names(const Model& model, const DecoderOptions& options) {
  for (const auto& [input, output] : options.session.state) {
    model.input_index(input);
    model.output_index(output);
  }
  for (const auto& [name, role] : options.roles) {
    role == "logits" ? model.output_index(name) : model.input_index(name);
  }
}

}  // namespace

CachedModel::CachedModel(const Export& files, const DecoderOptions& options,
                         std::function<void()> before_step)
    : session_options_(options.session),
      before_step_(std::move(before_step)),
      chunk_size_(checked_count("chunk_size", options.chunk_size, default_chunk_size)),
      context_length_(
          checked_count("context_length", options.context_length, files.settings.context_length)),
      main_{decode_model_of(runnable(files.decoder))} {
  session_options_.state.clear();
  session_options_.omit_tied_outputs = true;
  check_option_names(main_.model, options);
  main_.roles = find_roles(main_.model, files.settings, options);
  if (main_.roles.logits.empty()) {
    fail(Error::Kind::invalid_argument, "the model has no output for logits, besides its caches");
  }
  const auto& shape = main_.model.outputs()[main_.model.output_index(main_.roles.logits)].shape;
  if (shape && !shape->empty()) vocabulary_ = std::max<int64_t>(shape->back(), 0);

  layout_ = find_cache_layout(main_.model, main_.roles, files.settings, context_length_);
  if (layout_.capacity > 0 && options.context_length > layout_.capacity) {
    fail(Error::Kind::invalid_argument,
         "`context_length` is {}, but the model's cache has room for only {} tokens",
         options.context_length, layout_.capacity);
  }
  if (layout_.capacity > 0 && (context_length_ == 0 || context_length_ > layout_.capacity)) {
    context_length_ = layout_.capacity;
  }
  has_spare_rows_ =
      layout_.grows && !files.first_step && takes_spare_rows(main_.model, main_.roles);
  if (files.encoder) encoder_.emplace(*files.encoder, session_options_);
  check_encoder();
  open_graphs(files, options);
  if (main_.roles.is_tied_by_order) {
    notify(
        "the names of the caches don't pair inputs with outputs, so their order does; pass "
        "`state` if that is wrong");
  }
  if (!encoder_ && has_separate_first_step()) {
    notify(
        "this export reads a history's later tokens one at a time, which is slow for prompts; "
        "export it with a current optimum, as one model.onnx");
  }
  if (!has_cache()) {
    notify(
        "the model has no KV cache, so each token reads the whole history again; export it with "
        "one, as optimum's task `text-generation-with-past` does");
  }
}

void CachedModel::check_encoder() const {
  const Roles& roles = main_.roles;
  const bool reads_encoder = roles.has(Role::encoder_output) || roles.has(Role::cross_cache);
  if (reads_encoder && !encoder_) {
    fail(Error::Kind::invalid_argument,
         "the model is the decoder of an encoder-decoder; pass the folder that also holds "
         "encoder_model.onnx, or pass `encoder`");
  }
  if (!reads_encoder && encoder_) {
    fail(Error::Kind::invalid_argument,
         "there is an encoder, but no input of the decoder is known to take its output; pass "
         "`roles` with that input's name and the role \"encoder_output\"");
  }
}

void CachedModel::open_graphs(const Export& files, const DecoderOptions& options) {
  const int64_t width = width_of(main_.model, main_.roles);
  if (width > 1 || (width == 1 && !has_cache())) {
    unsupported(
        "the model takes exactly {} tokens{}; export it with a cache, and with that dimension open "
        "or 1",
        width, has_cache() ? "" : " and has no cache");
  }
  if (const auto names = prefill_signatures(files.decoder); !names.empty() && width == 1) {
    return open_signatures(names, files.decoder, files.settings, options);
  }
  main_.model = with_cache_dtype(main_.model, main_.roles, options);
  main_.runner = runner_for_last_position(main_);
  if (!files.first_step) return;
  first_step_ = {with_narrowest_weights(*files.first_step),
                 find_roles(*files.first_step, files.settings, options)};
  require(!first_step_->roles.logits.empty(), "the decoder for the first step gives no logits");
  first_step_->runner = runner_for_last_position(*first_step_);
}

void CachedModel::open_signatures(const std::vector<std::string>& names, const Model& file,
                                  const Settings& settings, const DecoderOptions& options) {
  const auto narrowed = ties_to_narrow(main_.model, main_.roles, options);
  const auto tied = [&](const Model& model, const Roles& roles) {
    std::map<std::string, std::string> ties = roles.ties;
    std::erase_if(ties, [&](const auto& tie) { return !narrowed.contains(tie.first); });
    return TiedSignature{ties.empty() ? model : with_float16_caches(model, ties), roles.ties};
  };
  std::vector signatures{tied(main_.model, main_.roles)};
  std::vector<Roles> roles;
  for (const std::string& name : names) {
    const Model model = signature_model(file, name);
    signatures.push_back(tied(model, roles.emplace_back(find_roles(model, settings, options))));
  }
  main_.model = signatures[0].model;
  Session decode(with_shared_caches(signatures), session_options_);
  for (size_t i = 0; i < names.size(); ++i) {
    prefills_.emplace_back(decode.signature(names[i]), roles[i], layout_.capacity);
  }
  std::ranges::sort(prefills_, {}, &StepRunner::width);
  main_.runner.emplace(std::move(decode), main_.roles, layout_.capacity);
}

void CachedModel::notify(const std::string& notice) const {
  if (session_options_.log) session_options_.log(notice);
}

Session CachedModel::session_for(const Model& model, const Roles& roles) const {
  SessionOptions options = session_options_;
  options.state = roles.ties;
  return Session(model, std::move(options));
}

StepRunner CachedModel::runner_for_last_position(const TokenGraph& graph) const {
  const size_t output = graph.model.output_index(graph.roles.logits);
  const std::optional<Shape>& shape = graph.model.outputs()[output].shape;
  const bool has_many =
      width_of(graph.model, graph.roles) == 0 && shape && shape->size() == 3 && (*shape)[1] != 1;
  const Model model = has_many ? with_last_position(graph.model, output) : graph.model;
  return {session_for(model, graph.roles), graph.roles, layout_.capacity};
}

StepRunner& CachedModel::runner_of(TokenGraph& graph, bool needs_every_position) {
  if (!needs_every_position) return *graph.runner;
  if (!graph.full_runner) {
    graph.full_runner.emplace(session_for(graph.model, graph.roles), graph.roles, layout_.capacity);
  }
  return *graph.full_runner;
}

bool CachedModel::has_separate_first_step() const {
  return first_step_ || main_.roles.has(Role::has_past);
}

bool CachedModel::has_cache() const {
  return !main_.roles.ties.empty() || !main_.model.impl()->source.states.empty();
}

/// Padding is harmless, because no token sees those after it, and later ones write over its rows.
/// But a run must stay within the cache, since DYNAMIC_UPDATE_SLICE would move it back to fit.
CachedModel::Choice CachedModel::choose_prefill(int64_t unscored) {
  const int64_t room = layout_.capacity > 0 ? layout_.capacity - held_ : INT64_MAX;
  const bool may_pad = layout_.can_rewind && !layout_.grows;
  Choice choice{&*main_.runner, 1};
  for (StepRunner& prefill : prefills_) {
    const int64_t width = prefill.width() > 0 ? prefill.width() : std::min(unscored, chunk_size_);
    if (width > room) break;
    if (width > unscored) {
      // The narrower graph would have to run several times.
      const int64_t narrower_cost =
          choice.count == 1 ? unscored * prefill_tokens_per_decode : 2 * choice.count;
      if (may_pad && unscored > choice.count && width <= narrower_cost)
        choice = {&prefill, unscored};
      break;
    }
    choice = {&prefill, width};
  }
  return choice;
}

/// `unscored` counts the remaining tokens that come before the first whose logits are needed.
CachedModel::Choice CachedModel::choose(int64_t remaining, int64_t unscored) {
  if (!prefills_.empty() && unscored > 0) return choose_prefill(unscored);
  TokenGraph& graph = first_step_ && held_ == 0 ? *first_step_ : main_;
  // A graph that serves only later steps was traced for one token, and may have no causal mask
  // although it accepts more.
  const bool is_later_step = held_ > 0 && has_separate_first_step();
  int64_t count = has_cache() ? std::min(remaining, chunk_size_) : remaining;
  if (is_later_step || graph.runner->width() == 1) count = 1;
  return {&runner_of(graph, unscored < count - 1), count};
}

void CachedModel::set_encoder_results(EncoderResults results) {
  encoded_ = std::move(results);
  forget_from(0);
  holder_ = nullptr;
}

void CachedModel::forget_from(int64_t length) {
  if (length >= valid_) return;
  valid_ = length;
  unused_logits_ = {};
}

void CachedModel::clear_cache() {
  Session& session = main_.runner->session();
  holder_ = nullptr;
  held_ = valid_ = cache_rows_ = 0;
  if (main_.full_runner) main_.full_runner->session().reset();
  session.reset();
  for (const auto& [name, shape] : layout_.shapes) {
    const TensorInfo& info = main_.model.inputs()[main_.model.input_index(name)];
    session.set_state(name, Tensor(info.dtype, shape));
  }
  holder_ = &session;
}

void CachedModel::rewind(int64_t length) {
  forget_from(length);
  if (holder_ != nullptr && held_ == valid_) return;
  if (holder_ == nullptr || (valid_ == 0 && !has_spare_rows_) || !layout_.can_rewind) {
    return clear_cache();
  }
  if (layout_.grows && !has_spare_rows_) holder_->truncate_state(valid_);
  held_ = valid_;
}

void CachedModel::make_room_for(int64_t tokens) {
  if (!has_spare_rows_ || tokens <= cache_rows_) return;
  // If this fails half way, the caches differ in length.
  Session* const holder = std::exchange(holder_, nullptr);
  cache_rows_ = rows_with_room_for(tokens, context_length_);
  lengthen_caches(*holder, cache_rows_);
  holder_ = holder;
}

void CachedModel::move_cache_to(Session& session) {
  for (const std::string& name : holder_->state_names()) {
    session.set_state(name, holder_->get_state(name));
  }
  std::exchange(holder_, &session)->reset();
}

void CachedModel::keep_first_outputs(StepRunner& runner) {
  const std::map<std::string, Tensor> outputs = runner.take_outputs();
  // If this fails half way, the cache is neither empty nor whole.
  Session* const holder = std::exchange(holder_, nullptr);
  for (const TensorInfo& info : main_.model.inputs()) {
    const Role role = main_.roles.inputs.at(info.name);
    const auto output = outputs.find(cache_id(info.name));
    if (role == Role::cross_cache && output != outputs.end()) {
      encoded_.cross_caches[output->first] = output->second;
    } else if (role == Role::cache && first_step_) {
      require(output != outputs.end(),
              "the decoder for the first step has no output for the cache '{}'; export both "
              "decoders together",
              info.name);
      holder->set_state(info.name, converted_for(info, output->second));
    }
  }
  holder_ = holder;
}

void CachedModel::advance(std::span<const Token> history, int64_t first_scored,
                          const LogitsTaker& take) {
  rewind(has_cache() ? first_scored : 0);
  make_room_for(std::ssize(history));
  unused_logits_ = {};
  while (held_ < std::ssize(history)) {
    before_step_();
    const int64_t start = held_;
    const int64_t unscored = std::max<int64_t>(first_scored - start, 0);
    const auto [runner, count] = choose(std::ssize(history) - start, unscored);
    const bool runs_first_step = first_step_ && start == 0;
    if (!runs_first_step && prefills_.empty() && holder_ != &runner->session()) {
      move_cache_to(runner->session());
    }
    runner->run({history.subspan(start, count), start, cache_rows_}, encoded_);
    if (start == 0) keep_first_outputs(*runner);
    held_ = valid_ = start + count;
    if (unscored >= count) continue;

    scores_ = runner->logits();
    const int64_t size = scores_.shape().back();
    const auto needed = static_cast<size_t>((count - unscored) * size);
    if (scores_.size() < needed) {
      unsupported("the model gives logits only for a run's last token; pass `chunk_size` as 1");
    }
    vocabulary_ = size;
    take(start + unscored, scores_.values<float>().last(needed));
  }
}

void CachedModel::read(std::span<const Token> history) {
  if (valid_ == std::ssize(history) && !unused_logits_.empty()) return;
  advance(history, std::ssize(history) - 1,
          [&](int64_t /*position*/, std::span<float> row) { unused_logits_ = row; });
}

std::span<float> CachedModel::next_logits(std::span<const Token> history) {
  read(history);
  return std::exchange(unused_logits_, {});
}

Tensor CachedModel::logits_from(std::span<const Token> history, int64_t first) {
  Tensor result;
  advance(history, first, [&](int64_t position, std::span<float> rows) {
    if (!result) result = Tensor(DType::float32, {std::ssize(history) - first, vocabulary_});
    require(result.shape()[1] == vocabulary_,
            "the model gave {} logits for one token and {} for another", result.shape()[1],
            vocabulary_);
    std::ranges::copy(rows, result.values<float>().begin() + (position - first) * vocabulary_);
    unused_logits_ = position + std::ssize(rows) / vocabulary_ == std::ssize(history)
                         ? rows.last(vocabulary_)
                         : std::span<float>();
  });
  return result;
}

}  // namespace falconet::decoder
