#include "decoder/roles.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace falconet::decoder {
namespace {

struct RoleNames {
  Role role;
  /// What DecoderOptions::roles calls it.
  std::string_view option;
  /// What exporters call it, with a space on each side of every name.
  std::string_view ports;
};

constexpr auto role_names = std::to_array<RoleNames>({
    {Role::tokens, "tokens", " input_ids decoder_input_ids tokens token_ids input_tokens "},
    {Role::positions, "positions", " position_ids positions input_pos cache_position "},
    {Role::mask, "mask", " attention_mask decoder_attention_mask attn_mask mask causal_mask "},
    {Role::past_length, "past_length",
     " write_indices past_sequence_length past_length start_pos "},
    {Role::new_length, "", " num_logits_to_keep logits_to_keep "},
    {Role::total_length, "total_length",
     " nonpad_kv_seqlen total_sequence_length total_seq_len total_length "},
    {Role::has_past, "", " use_cache_branch "},
    {Role::encoder_output, "encoder_output", " encoder_hidden_states "},
    {Role::encoder_mask, "encoder_mask", " encoder_attention_mask "},
    {Role::logits, "logits", " logits "},
});

constexpr std::string_view role_options =
    "tokens, positions, mask, past_length, total_length, encoder_output, encoder_mask and logits";

std::string lower_case(std::string_view name) {
  std::string result(name);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

/// `words` has a space on each side of every word.
bool has_word(std::string_view words, std::string_view word) {
  return words.find(text(" {} ", word)) != std::string_view::npos;
}

bool has_any_word(std::string_view words, std::initializer_list<std::string_view> sought) {
  return std::ranges::any_of(sought, [&](std::string_view it) { return has_word(words, it); });
}

Role role_called(const std::string& option) {
  const auto* const found = std::ranges::find(role_names, option, &RoleNames::option);
  if (option.empty() || found == role_names.end()) {
    fail(Error::Kind::invalid_argument, "there is no role '{}'; the roles are {}", option,
         role_options);
  }
  return found->role;
}

std::string describe_port(const TensorInfo& info) {
  return text("'{}' ({}{})", info.name, info.dtype, info.shape ? to_text(*info.shape) : "");
}

/// Whether the output could be the next value of that input.
bool could_follow(const TensorInfo& input, const TensorInfo& output) {
  const auto agree = [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; };
  return input.dtype == output.dtype && input.shape && input.shape->size() >= 3 &&
         (!output.shape || std::ranges::equal(*input.shape, *output.shape, agree));
}

class RoleFinder {
 public:
  RoleFinder(const Model& model, const Settings& settings, const DecoderOptions& options)
      : model_(model) {
    for (const TensorInfo& info : model.inputs()) input_names_.insert(info.name);
    for (const TensorInfo& info : model.outputs()) free_outputs_.insert(info.name);
    // An option may be meant for another file or signature of the export.
    for (const auto& [input, output] : options.session.state) tie(input, output);
    for (const auto& [name, role] : options.roles) assign(name, role_called(role));
    for (const auto& [name, role] : settings.roles) assign(name, role_called(role));
    for (const auto& [input, output] : settings.cache_patterns) tie_layers(input, output);
  }

  Roles find() {
    for (const TensorInfo& info : model_.inputs()) assign_by_name(info.name);
    for (const TensorInfo& info : model_.outputs()) assign_by_name(info.name);
    tie_by_name();
    // torch.onnx.export names an output after the operator that computes it, unless it is told a
    // name. The logits then come first, and the caches follow in the order of the inputs.
    if (roles_.logits.empty() && !free_outputs_.empty())
      assign(outputs_left()[0]->name, Role::logits);
    tie_by_order();
    assign_sole_integers();
    check();
    return roles_;
  }

 private:
  using Ports = std::vector<const TensorInfo*>;

  bool is_free_input(const std::string& name) const {
    return input_names_.contains(name) && !roles_.inputs.contains(name);
  }

  Ports inputs_left() const {
    Ports left;
    for (const TensorInfo& info : model_.inputs()) {
      if (is_free_input(info.name)) left.push_back(&info);
    }
    return left;
  }

  Ports outputs_left() const {
    Ports left;
    for (const TensorInfo& info : model_.outputs()) {
      if (free_outputs_.contains(info.name)) left.push_back(&info);
    }
    return left;
  }

  void assign(const std::string& name, Role role) {
    if (role == Role::logits) {
      if (roles_.logits.empty() && free_outputs_.erase(name) > 0) roles_.logits = name;
    } else if (is_free_input(name)) {
      roles_.inputs[name] = role;
      if (role == Role::tokens) roles_.tokens = name;
    }
  }

  bool tie(const std::string& input, const std::string& output) {
    if (!is_free_input(input) || free_outputs_.erase(output) == 0) return false;
    roles_.inputs[input] = Role::cache;
    roles_.ties[input] = output;
    return true;
  }

  void tie_layers(const std::string& input_pattern, const std::string& output_pattern) {
    const auto name_for = [](std::string pattern, size_t layer) {
      const size_t at = pattern.find("%d");
      return at == std::string::npos ? pattern : pattern.replace(at, 2, std::to_string(layer));
    };
    for (size_t layer = 0; layer < input_names_.size(); ++layer) {
      tie(name_for(input_pattern, layer), name_for(output_pattern, layer));
    }
  }

  void assign_by_name(const std::string& name) {
    const std::string lower = lower_case(name);
    for (const RoleNames& known : role_names) {
      if (has_word(known.ports, lower)) assign(name, known.role);
    }
  }

  void tie_by_name() {
    std::map<std::string, std::string> outputs;
    for (const TensorInfo* output : outputs_left()) {
      outputs.emplace(cache_id(output->name), output->name);
    }
    for (const TensorInfo* input : inputs_left()) {
      const std::string id = cache_id(input->name);
      const bool is_cross = has_any_word(id, {"encoder", "cross"});
      if (is_cross && (names_keys(input->name) || names_values(input->name))) {
        assign(input->name, Role::cross_cache);
      } else if (outputs.contains(id) && input->shape && input->shape->size() >= 3) {
        tie(input->name, outputs[id]);
      }
    }
  }

  void tie_by_order() {
    Ports inputs = inputs_left();
    std::erase_if(inputs, [](const TensorInfo* it) { return !is_float(it->dtype); });
    const Ports outputs = outputs_left();
    const auto is_pair = [](const TensorInfo* a, const TensorInfo* b) {
      return could_follow(*a, *b);
    };
    if (inputs.empty() || !std::ranges::equal(inputs, outputs, is_pair)) return;
    for (size_t i = 0; i < inputs.size(); ++i) tie(inputs[i]->name, outputs[i]->name);
    roles_.is_tied_by_order = true;
  }

  void assign_sole_integers() {
    const Ports left = inputs_left();
    if (roles_.tokens.empty() && left.size() == 1 && is_integer(left[0]->dtype)) {
      assign(left[0]->name, Role::tokens);
    }
  }

  void check() const {
    if (roles_.tokens.empty()) {
      fail(Error::Kind::invalid_argument,
           "no input of the model is known to take tokens; if it is a decoder, pass `roles` with "
           "that input's name and the role \"tokens\"");
    }
    if (const Ports left = inputs_left(); !left.empty()) {
      fail(Error::Kind::invalid_argument,
           "the decoder doesn't know what to feed the input {}. If it is a cache, pass `state` "
           "with its name and that of its output. Otherwise pass `roles` with its name and its "
           "role; the roles are {}",
           describe_port(*left[0]), role_options);
    }
    const TensorInfo& tokens = model_.inputs()[model_.input_index(roles_.tokens)];
    const Shape shape = tokens.shape.value_or(Shape{-1});
    if (!is_integer(tokens.dtype) || size_of(tokens.dtype) < sizeof(Token) || shape.empty() ||
        shape.size() > 2 || shape.back() == 0 || (shape.size() == 2 && shape[0] > 1)) {
      unsupported(
          "the tokens go to the input {}, but a decoder needs int32 or int64 [1, tokens]; export "
          "the model for one sequence, or correct `roles`",
          describe_port(tokens));
    }
  }

  const Model& model_;
  std::set<std::string> input_names_;
  std::set<std::string> free_outputs_;
  Roles roles_;
};

}  // namespace

bool Roles::has(Role role) const {
  return std::ranges::any_of(inputs, [&](const auto& input) { return input.second == role; });
}

Roles find_roles(const Model& model, const Settings& settings, const DecoderOptions& options) {
  return RoleFinder(model, settings, options).find();
}

std::string cache_id(std::string_view name) {
  std::string letters = lower_case(name);
  constexpr std::string_view whole_cache = "key_values";
  if (const size_t at = letters.find(whole_cache); at != std::string::npos) {
    letters.erase(at, whole_cache.size());
  }
  std::string id = " ";
  std::string word;
  for (const char letter : letters + ' ') {
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) {
      word += letter;
      continue;
    }
    if (!word.empty() && !has_word(" past present new next updated in out input output ", word)) {
      id += word + ' ';
    }
    word.clear();
  }
  return id;
}

bool names_keys(std::string_view name) {
  return has_any_word(cache_id(name), {"k", "key", "keys"});
}

bool names_values(std::string_view name) {
  return has_any_word(cache_id(name), {"v", "value", "values"});
}

}  // namespace falconet::decoder
