// Encodes the fields of a record as bytes.
//
// An Encoder lives on the stack of one thread and owns its bytes. It allocates only for a record of over 1 kB, such as
// a huge argument list, because a recorder that called malloc would change the heap whose behaviour it reports.
//
// This header uses only the standard library, because the operator probe is compiled against it on the user's machine.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "collectors/recording/format/format.h"
#include "layerprof/base/value.h"

namespace layerprof::recording {

inline constexpr std::size_t max_varint_bytes = 10;

// Writes `value` as unsigned LEB128, and returns the position after it.
inline char* put_varint(char* out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7U) *out++ = static_cast<char>(value | 0x80U);
  *out++ = static_cast<char>(value);
  return out;
}

// Maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so that a small negative number has a short varint.
inline std::uint64_t zigzag(std::int64_t value) {
  const auto doubled = static_cast<std::uint64_t>(value) << 1U;
  return value < 0 ? ~doubled : doubled;
}

// Points at the sizes of a framework's plain, strided tensor. It is valid until that tensor changes.
struct TensorView {
  DType dtype = DType::unknown;
  Device device = Device::other;
  std::size_t rank = 0;
  const std::int64_t* sizes = nullptr;
  const std::int64_t* strides = nullptr;
};

class Encoder {
 public:
  using Sizes = std::span<const std::int64_t>;

  Encoder() {}  // NOLINT(modernize-use-equals-default): `= default` would let `Encoder()` zero the buffer
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

  // The view is valid until the next field is added.
  std::string_view bytes() const { return {start_, static_cast<std::size_t>(next_ - start_)}; }

  Encoder& number(std::uint64_t value) {
    reserve(max_varint_bytes);
    next_ = put_varint(next_, value);
    return *this;
  }

  Encoder& signed_number(std::int64_t value) { return number(zigzag(value)); }

  // Stores 0 for an unknown value, and otherwise the value plus 1.
  Encoder& optional_number(std::optional<std::int64_t> value) { return number(value ? *value + 1 : 0); }

  template <typename Enum>
  Encoder& tag(Enum value) {
    return number(static_cast<std::uint64_t>(value));
  }

  Encoder& raw(std::string_view data) {
    if (data.empty()) return *this;
    reserve(data.size());
    std::memcpy(next_, data.data(), data.size());
    next_ += data.size();
    return *this;
  }

  Encoder& text(std::string_view data) { return number(data.size()).raw(data); }

  Encoder& sizes(Sizes values) {
    number(values.size());
    for (const auto value : values) signed_number(value);
    return *this;
  }

  Encoder& numbers(std::span<const std::uint64_t> values) {
    number(values.size());
    for (const auto value : values) number(value);
    return *this;
  }

  // These four functions encode the inputs or outputs of a span. Follow list() with as many values as it announced.
  Encoder& other() { return tag(ValueType::other); }
  Encoder& integer(std::int64_t value) { return tag(ValueType::integer).signed_number(value); }
  Encoder& list(std::size_t size) { return tag(ValueType::list).number(size); }
  Encoder& tensor(DType dtype, Device device, Storage storage, Sizes shape, Sizes strides = {}, Sizes lengths = {}) {
    return tag(ValueType::tensor).tag(dtype).tag(device).tag(storage).sizes(shape).sizes(strides).sizes(lengths);
  }

 private:
  void reserve(std::size_t more) {
    if (static_cast<std::size_t>(limit_ - next_) >= more) [[likely]] {
      return;
    }
    const auto used = bytes().size();
    std::vector<char> larger(2 * (used + more));
    std::memcpy(larger.data(), start_, used);
    heap_buffer_.swap(larger);
    start_ = heap_buffer_.data();
    next_ = start_ + used;
    limit_ = start_ + heap_buffer_.size();
  }

  std::array<char, 1024> stack_buffer_;
  std::vector<char> heap_buffer_;
  char* start_ = stack_buffer_.data();
  char* next_ = start_;
  char* limit_ = start_ + stack_buffer_.size();
};

}  // namespace layerprof::recording
