/* The C API for running a model on a camera's frames. It follows the conventions of falconet.h, and
 * vision.hpp describes each option and result in full. Choices are given by name, such as "nv12",
 * and null selects the default.
 *
 *     falconet_frame_layout layout = {sizeof layout, "nv12", 1920, 1080};
 *     const falconet_results* results;
 *     falconet_pipeline_run(pipeline, bytes, size, &layout, &results);
 */

#ifndef FALCONET_VISION_H
#define FALCONET_VISION_H

#include "falconet/buffers.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Calls on one pipeline are serialised. */
typedef struct falconet_pipeline falconet_pipeline;

typedef struct falconet_frame_layout {
  size_t struct_size;
  /* "rgb", "bgr", "rgba", "bgra", "grey", "nv12", "nv21", "i420" or "yuyv". It has no default. */
  const char* format;
  size_t width;
  size_t height;
  size_t stride;      /* The bytes from one row to the next, in the first plane. */
  const char* matrix; /* "bt601", "bt709" or "bt2020". */
  const char* range;  /* "limited" or "full". */
  int64_t rotation;   /* The clockwise turn that makes the frame upright, in degrees. */
  size_t chroma_offset;
  size_t chroma_stride;
} falconet_frame_layout;

typedef struct falconet_pipeline_options {
  size_t struct_size;
  const falconet_session_options* session; /* Its log receives a notice of each assumption. */
  const char* folder; /* The folder of the JSON files. By default, an opened model's own. */
  const char* input;  /* The input that takes the frame, if several could. */
  size_t width;       /* For an input that leaves its size open. */
  size_t height;
  const char* fit;     /* "stretch", "letterbox" or "crop". */
  const char* filter;  /* "linear", "bilinear" or "bicubic". */
  const uint8_t* fill; /* The level of a letterbox's padding. */
  int64_t bgr;         /* Not 0 if the model takes blue first. */
  const double* mean;  /* One number, or one for each channel, for pixels from 0 to 255. */
  size_t mean_count;
  const double* std;
  size_t std_count;
  const char* task; /* "classes", "objects", "masks", "keypoints", "segments" or "picture". */
  /* "yolov5", "yolov8", "end_to_end", "detr", "rtdetr", "ssd", "lists" or "movenet". */
  const char* head;
  const char* const* labels;
  size_t label_count;
  const double* threshold;
  const double* iou;
  size_t max_objects;
  size_t top;
} falconet_pipeline_options;

/* Positions are in the frame's own pixels. */
typedef struct falconet_box {
  double left, top, right, bottom;
} falconet_box;

typedef struct falconet_keypoint {
  double x, y, score;
} falconet_keypoint;

/* A label is never null, and is empty for a class without a name. */
typedef struct falconet_class {
  size_t id;
  const char* label;
  double score; /* In a segmentation, the class's share of the pixels. */
  size_t item;  /* The index in the batch. */
} falconet_class;

typedef struct falconet_object {
  size_t class_id;
  const char* label;
  double score;
  falconet_box box;
  const falconet_keypoint* keypoints;
  size_t keypoint_count;
  /* The pixels that its mask may cover. They are all 0 if it has none. */
  size_t mask_left, mask_top, mask_width, mask_height;
} falconet_object;

/* An image at the resolution of the model's output, with its channels last. */
typedef struct falconet_raster {
  size_t width, height, channels;
  const void* elements;
  falconet_box area; /* The part of the frame that it covers. */
} falconet_raster;

/* Later releases may add fields at the end. */
typedef struct falconet_results {
  const char* task;
  double threshold;
  const falconet_class* classes;
  size_t class_count;
  const falconet_object* objects;
  size_t object_count;
  falconet_raster segments; /* A uint32_t class for each pixel. */
  falconet_raster picture;  /* Elements of uint8_t. */
} falconet_results;

/* Open a model's file, or take a model, which may then be freed. `options` may be null. */
FALCONET_API falconet_status falconet_pipeline_open(const char* path,
                                                    const falconet_pipeline_options* options,
                                                    falconet_pipeline** pipeline);
FALCONET_API falconet_status falconet_pipeline_create(const falconet_model* model,
                                                      const falconet_pipeline_options* options,
                                                      falconet_pipeline** pipeline);

/* Null is ignored. */
FALCONET_API void falconet_pipeline_free(falconet_pipeline* pipeline);

/* Gives the bytes of a whole frame, with the padding of its last row. */
FALCONET_API falconet_status falconet_frame_size(const falconet_frame_layout* layout, size_t* size);

/* Run the model on a frame of `size` bytes, or on a view of uint8 [bytes] in a registered buffer.
 * The results, and all that they point to, last until the pipeline next runs. */
FALCONET_API falconet_status falconet_pipeline_run(falconet_pipeline* pipeline, const void* frame,
                                                   size_t size, const falconet_frame_layout* layout,
                                                   const falconet_results** results);
FALCONET_API falconet_status falconet_pipeline_run_on_buffer(falconet_pipeline* pipeline,
                                                             const falconet_buffer_view* frame,
                                                             const falconet_frame_layout* layout,
                                                             const falconet_results** results);

/* Writes the mask of one of the last run's objects, row by row. `size` must be `mask_width *
 * mask_height`. A pixel belongs to the object from 128 up, and lies wholly inside it at 255. */
FALCONET_API falconet_status falconet_pipeline_render_mask(falconet_pipeline* pipeline,
                                                           size_t object, uint8_t* coverage,
                                                           size_t size);

#ifdef __cplusplus
}
#endif

#endif
