// out = left @ right, for float32 [M, K] and [K, N] or batches of them. `left` may have any strides.
// The rows of `right` and `out` are contiguous, and N is a multiple of 16.

#include <algorithm>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

namespace tiled {

typedef float Vector __attribute__((vector_size(64), aligned(4), may_alias));
// A tile's sums take 24 of AVX-512's 32 registers.
constexpr int kLanes = 16, kRows = 6, kVectors = 4;

struct Matrix {
  float* data;
  int64_t members, rows, columns, member_step, row_step, column_step;

  explicit Matrix(AtenTensorHandle tensor) {
    int64_t axes, *sizes, *steps;
    aoti_torch_get_data_ptr(tensor, reinterpret_cast<void**>(&data));
    aoti_torch_get_dim(tensor, &axes);
    aoti_torch_get_sizes(tensor, &sizes);
    aoti_torch_get_strides(tensor, &steps);
    members = axes == 3 ? sizes[0] : 1, member_step = steps[0];
    rows = sizes[axes - 2], row_step = steps[axes - 2];
    columns = sizes[axes - 1], column_step = steps[axes - 1];
  }

  float* at(int64_t row, int64_t column) const { return data + row * row_step + column * column_step; }
};

// Fills `width` vectors of each row of `out`, from `column` on.
template <int width>
void strip(const Matrix& out, const Matrix& left, const Matrix& right, int64_t column) {
  for (int64_t first = 0; first < out.rows; first += kRows) {
    // The last tile may overlap the one before, so that no tile is a partial one.
    const int64_t row = std::min(first, out.rows - kRows);
    Vector sums[kRows][width] = {};
    for (int64_t k = 0; k < left.columns; ++k) {
      const Vector* weights = reinterpret_cast<Vector*>(right.at(k, column));
      for (int i = 0; i < kRows; ++i)
        for (int j = 0; j < width; ++j) sums[i][j] += *left.at(row + i, k) * weights[j];
    }
    for (int i = 0; i < kRows; ++i)
      for (int j = 0; j < width; ++j)
        reinterpret_cast<Vector*>(out.at(row + i, column))[j] = sums[i][j];
  }
}

}  // namespace tiled

extern "C" AOTITorchError aoti_torch_tiled_product(
    AtenTensorHandle out_tensor, AtenTensorHandle left_tensor, AtenTensorHandle right_tensor) {
  using namespace tiled;
  Matrix out(out_tensor), left(left_tensor), right(right_tensor);
  for (int64_t member = 0; member < out.members; ++member) {
    int64_t column = 0;
    for (; column + kVectors * kLanes <= out.columns; column += kVectors * kLanes)
      strip<kVectors>(out, left, right, column);
    for (; column < out.columns; column += kLanes) strip<1>(out, left, right, column);
    for (Matrix* matrix : {&out, &left, &right}) matrix->data += matrix->member_step;
  }
  return AOTI_TORCH_SUCCESS;
}
