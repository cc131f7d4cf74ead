#pragma once

// From a camera's frame to classes, objects, masks, keypoints, segments or a picture.
//
//   falconet::vision::Pipeline detector(falconet::Model("yolo11n.onnx"));
//   for (const auto& found : detector.run(bytes, {PixelFormat::nv12, 1920, 1080}).objects) ...
//
// A Pipeline is a Preprocessor, a Session and a Postprocessor. An application that runs the session
// itself can use the other two alone. None of the three may be used by two threads at once.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "falconet/buffers.hpp"
#include "falconet/session.hpp"

namespace falconet::vision {

// Frames

/// Every sample has 8 bits. The last four are YUV, with one pair of chroma samples for 2 x 2
/// pixels, or in `yuyv` for 2 x 1. Odd sizes round the number of those pairs up.
enum class PixelFormat : std::uint8_t { rgb, bgr, rgba, bgra, grey, nv12, nv21, i420, yuyv };
enum class ColourMatrix : std::uint8_t { bt601, bt709, bt2020 };
/// Whether luma runs from 16 to 235, as in most video, or from 0 to 255, as in JPEG.
enum class ColourRange : std::uint8_t { limited, full };

/// How a frame's pixels lie in its bytes.
struct FrameLayout {
  PixelFormat format = PixelFormat::rgb;
  std::size_t width = 0;
  std::size_t height = 0;
  /// The bytes from one row to the next, in the first plane. 0 means that rows have no padding.
  std::size_t stride = 0;
  /// For YUV. Where one isn't stated, BT.601 or the limited range is assumed, with a notice.
  std::optional<ColourMatrix> matrix;
  std::optional<ColourRange> range;
  /// The clockwise turn that makes the frame upright: 0, 90, 180 or 270 degrees. The model sees the
  /// upright picture, and results are still given in the frame as it is stored.
  int rotation = 0;
  /// Where the first chroma plane starts. 0 means `stride * height`. I420's V plane follows its U.
  std::size_t chroma_offset = 0;
  /// 0 means `stride` rounded up to an even number, or for I420, half of that.
  std::size_t chroma_stride = 0;

  bool operator==(const FrameLayout&) const = default;
};

/// The bytes of a whole frame, with the padding of its last row. Throws Error if the layout
/// contradicts itself, as when the stride is shorter than a row.
FALCONET_API std::size_t frame_size(const FrameLayout& layout);

/// Converts a frame to tightly packed RGB of the same size, for drawing on. It isn't rotated.
FALCONET_API std::vector<std::uint8_t> to_rgb(std::span<const std::uint8_t> frame,
                                              const FrameLayout& layout);

// Options

/// What a model's outputs mean. `masks` and `keypoints` are objects that have those too, and
/// `segments` is a class for each pixel.
enum class Task : std::uint8_t { classes, objects, masks, keypoints, segments, picture };

/// How a detector lays out its outputs. docs/guides/vision.md has the shapes of each.
enum class Head : std::uint8_t { yolov5, yolov8, end_to_end, detr, rtdetr, ssd, lists, movenet };

/// How a frame is made to fit an input of another shape. A letterbox keeps the whole frame and pads
/// it, and a crop keeps its middle.
enum class Fit : std::uint8_t { stretch, letterbox, crop };

/// `linear` reads 2 x 2 pixels, as OpenCV does. The other two are antialiased, as Pillow's are.
enum class Filter : std::uint8_t { linear, bilinear, bicubic };

/// The enumerator that has this name, for any enum in this header. For another name, this throws an
/// Error that lists the valid ones. Letter case doesn't matter, and "gray" is accepted too.
template <class Enum>
FALCONET_API Enum from_name(std::string_view name);
template <class Enum>
FALCONET_API std::string_view to_name(Enum value);

/// The names of a model's classes.
class FALCONET_API Labels {
 public:
  /// Parses UTF-8 text with a name on each line, perhaps after its number. `origin` names the text
  /// in messages. Throws Error if it is empty or isn't text.
  Labels(std::string origin, std::string_view text);
  /// The same, but a number that starts a line is part of its name.
  static Labels literal(std::string origin, std::string_view text);
  /// Takes each name as it is. An empty one stands for a class without a name.
  explicit Labels(std::vector<std::string> names, std::string origin = "the list of labels");

  const std::string& origin() const { return origin_; }
  /// The number of names, apart from a text's blank lines.
  std::size_t size() const { return non_blank_lines_.size(); }

  /// Returns a name for each of a model's `count` classes, or nothing if these don't suit that
  /// many. A leading "background" that the model lacks is dropped, and ImageNet's 1000 names gain
  /// one for a model of 1001 classes.
  std::optional<std::vector<std::string>> for_classes(std::size_t count) const;

  /// Returns the names by class index, for a model whose outputs don't reveal how many classes it
  /// has. Throws Error if blank lines make the indices ambiguous.
  std::vector<std::string> by_number() const;

  /// Whether this is one of the names that published label files give to the background class.
  static bool is_background(std::string_view name);

 private:
  std::string origin_;
  /// All lines but trailing blank ones, and the same without any blank lines.
  std::vector<std::string> lines_;
  std::vector<std::string> non_blank_lines_;
  bool may_be_numbered_ = true;
};

/// Whatever is left unset comes from the model's metadata, or else from its shapes.
struct Options {
  /// `session.log` also receives a notice of each assumption, once.
  SessionOptions session;
  /// The folder that holds the model's `config.json` and `preprocessor_config.json`, if it has
  /// those. A Pipeline that opens the model looks beside its file.
  std::filesystem::path folder;

  /// The name of the input that takes the frame. It is needed only if several could.
  std::string input;
  /// The size that the frame is resized to, where the input leaves that open. Without this or
  /// metadata, it is the frame's own.
  std::size_t width = 0;
  std::size_t height = 0;
  std::optional<Fit> fit;
  std::optional<Filter> filter;
  /// The level of a letterbox's padding, from 0 to 255.
  std::optional<int> fill;
  /// Whether the model takes its channels as blue, green and red.
  bool bgr = false;
  /// An input's element is (pixel - mean) / deviation, for pixels from 0 to 255, and is then
  /// quantised. Each has one number, or one for each channel. Giving either sets aside the
  /// metadata's. Messages call the second "std".
  std::vector<double> mean;
  std::vector<double> deviation;

  std::optional<Task> task;
  std::optional<Head> head;
  /// These replace the model's own, and it is an error if they don't suit its outputs.
  std::optional<Labels> labels;
  /// The lowest score of an object, or of a foreground pixel. The default is 0.25 for YOLO and
  /// ultralytics' other models, 0.2 for MoveNet, and otherwise 0.5.
  std::optional<double> threshold;
  /// Suppression drops an object whose box overlaps a better one of its class by more than this.
  double iou = 0.7;
  std::size_t max_objects = 300;
  /// How many of the best classes are listed.
  std::size_t top = 5;
  /// Whether outputs that have neither labels nor metadata may be read as classes, as segments or
  /// as a picture, where their shapes and values point to that. Detectors are recognised anyway,
  /// and so is a map of class indices.
  bool infer_task = true;

  /// What messages put before an option's name: "--" suits a command.
  std::string option_prefix;
};

/// The labels in a model's metadata or in `options.folder`, if there are any. What can't be read is
/// reported to `options.session.log`, and left unused.
FALCONET_API std::optional<Labels> labels_of(const Model& model, const Options& options = {});

// Results

/// Edges in the frame's pixels, from its top left corner.
struct Box {
  double left = 0, top = 0, right = 0, bottom = 0;
};

struct Class {
  std::size_t id = 0;
  /// Empty for a class without a name.
  std::string_view label;
  /// As the model gives it. In a segmentation, the class's share of the pixels.
  double score = 0;
  /// The index in the batch.
  std::size_t item = 0;
};

struct Keypoint {
  double x = 0, y = 0, score = 0;
};

/// The outline of one object. It is computed only when it is rendered.
struct FALCONET_API Mask {
  /// The pixels of the frame that it may cover.
  std::size_t left = 0, top = 0, width = 0, height = 0;

  /// Writes `width * height` bytes, row by row: 255 inside the object, 0 outside, and levels
  /// between on its antialiased edge. A pixel belongs to the object from 128 up.
  void render(std::span<std::uint8_t> coverage) const;

  /// Internal to Falconet.
  struct Source;
  const Source* source = nullptr;
  std::size_t index = 0;
};

struct Object {
  std::size_t class_id = 0;
  std::string_view label;
  double score = 0;
  /// It is clipped to the frame, except for DETR and RT-DETR, whose own libraries don't clip.
  Box box;
  /// A model with 17 keypoints has them in COCO's order.
  std::span<const Keypoint> keypoints;
  std::optional<Mask> mask;
};

/// An image at the resolution of the model's output, in rows, with its channels last. It is turned
/// as the frame is, and has none of a letterbox's padding.
template <class Element>
struct Raster {
  std::size_t width = 0, height = 0, channels = 0;
  std::span<const Element> elements;
  /// The part of the frame that it covers, which is all of it unless the frame was cropped.
  Box area;
};

/// What one frame gave. Its views last until the next run of whatever returned it.
struct Results {
  /// Only a Postprocessor leaves this empty, for outputs that it can't read without guessing.
  /// `doubt` then says why, and which option would settle it.
  std::optional<Task> task;
  std::string_view doubt;
  /// The threshold that was applied.
  double threshold = 0;

  /// The best classes of each item of the batch, or the classes that a segmentation holds. These
  /// and the objects are sorted by descending score.
  std::span<const Class> classes;
  /// Those of the batch's first item.
  std::span<const Object> objects;
  /// The class of each pixel.
  Raster<std::uint32_t> segments;
  /// Grey, RGB or RGBA.
  Raster<std::uint8_t> picture;
};

// Running

/// Converts frames into tensors for one input of a model.
class FALCONET_API Preprocessor {
 public:
  explicit Preprocessor(const Model& model, const Options& options = {});
  /// The same for `input`, whose shape may fix dimensions that the model leaves open. Without a
  /// model, no metadata is used. Throws Error unless `accepts(input)`.
  Preprocessor(const TensorInfo& input, const Options& options, const Model* model = nullptr);

  /// Whether the input has a height, a width and 1, 3 or 4 channels, first or last.
  static bool accepts(const TensorInfo& input);
  /// The axes that it is taken to have, such as "NCHW" or "HW". Empty unless it is accepted.
  static std::string_view axes_of(const TensorInfo& input);

  /// Whether this is an input that exporters add beside the image, and whose value follows from the
  /// frame's size: DETR's `pixel_mask` or RT-DETR's `orig_target_sizes`.
  static bool is_companion(const TensorInfo& input);
  /// That value, for a frame of `layout`. Throws Error for any other input.
  Tensor companion(const TensorInfo& input, const FrameLayout& layout) const;

  /// The channels of the input: 1, 3 or 4. A frame of any format is converted to them.
  std::size_t channels() const;

  /// The mean and deviation of each channel that map pixels to the input's real values, which for a
  /// quantised input are its dequantised ones.
  std::vector<double> mean() const;
  std::vector<double> deviation() const;

  /// Returns a new tensor, in which every item of a batch has the frame. Unlike the rest of this
  /// header, several threads may call it at once. `frame` is as for `Pipeline::run`.
  Tensor run(std::span<const std::uint8_t> frame, const FrameLayout& layout) const;

  /// The same into `result`, which is treated as an output of `Session::run` is.
  void run(std::span<const std::uint8_t> frame, const FrameLayout& layout, Tensor& result) const;

  /// The same work as a model, for `join`. Its input, "frame", is the frame's bytes.
  Model model(const FrameLayout& layout) const;

  /// Internal to Falconet.
  struct Impl;
  const Impl& impl() const { return *impl_; }

 private:
  std::shared_ptr<const Impl> impl_;
};

/// Reads a model's outputs as results.
class FALCONET_API Postprocessor {
 public:
  explicit Postprocessor(const Model& model, const Options& options = {});
  Postprocessor(Postprocessor&&) noexcept;
  Postprocessor& operator=(Postprocessor&&) noexcept;
  ~Postprocessor();

  /// `outputs` are all of the model's, for a frame of `layout` that `preprocessor` prepared. Throws
  /// Error if the options name a task, a head or labels that don't suit them.
  const Results& run(std::span<const Tensor> outputs, const Preprocessor& preprocessor,
                     const FrameLayout& layout);

  /// The same for an input that didn't come from a frame. Positions are then fractions of the
  /// input's width and height, and there are no masks, segments or picture.
  const Results& run(std::span<const Tensor> outputs);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Runs a model on frames. Their preparation is joined to the model, so it is part of the same plan
/// and runs on the same device. After a layout's first frame, a run allocates nothing, unless the
/// model's own shapes depend on what it sees.
class FALCONET_API Pipeline {
 public:
  explicit Pipeline(const std::filesystem::path& path, Options options = {});
  explicit Pipeline(Model model, Options options = {});
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  /// `frame` must have `frame_size(layout)` bytes, though the padding of its last row may be
  /// missing. Any other size is an Error, since it means that the layout is wrong. So are outputs
  /// that can't be read without guessing.
  const Results& run(std::span<const std::uint8_t> frame, const FrameLayout& layout);

  /// The same for a view of uint8 [bytes] in a registered buffer, which a GPU reads in place.
  const Results& run(const BufferView& frame, const FrameLayout& layout);

  const Model& model() const;

  /// The model's own outputs for the last frame. The next run overwrites them.
  std::span<const Tensor> outputs() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace falconet::vision
