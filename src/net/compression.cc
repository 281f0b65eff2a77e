#include "net/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <tuple>

#include "base/check.h"
#include "base/text.h"

namespace rateio::net {
namespace {

// Added to zlib's window size, these select the framing.
constexpr int kGzipFraming = 16;
constexpr int kEitherFraming = 32;
constexpr size_t kLargestStep = size_t{1} << 30;

using Ending = std::unique_ptr<z_stream, int (*)(z_stream*)>;

void set_input(z_stream& stream, std::string_view bytes) {
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
}

// Calls `step` with the room that `out` has after `used`, and adds what it wrote to `used`.
template <typename Step>
int write_into(z_stream& stream, const Buffer& out, size_t& used, Step step) {
  const size_t room = std::min(out.size() - used, kLargestStep);
  stream.next_out = reinterpret_cast<Bytef*>(out.data() + used);
  stream.avail_out = static_cast<uInt>(room);
  const int status = step();
  used += room - stream.avail_out;
  return status;
}

void check_start(int status) {
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  RATEIO_CHECK(status == Z_OK);
}

// True at the end of the input, and false once `out` is full.
Result<bool> inflate_into(z_stream& stream, const Buffer& out, size_t& used) {
  while (used < out.size()) {
    const int status = write_into(stream, out, used, [&] { return inflate(&stream, Z_NO_FLUSH); });
    if (status == Z_STREAM_END) {
      if (stream.avail_in == 0) return true;
      inflateReset(&stream);  // A gzip file may hold several members.
    } else if (status != Z_OK) {
      return fail(Code::kInvalid, "the body is not valid gzip or deflate data: {}",
                  stream.msg != nullptr ? stream.msg : "it is cut short");
    }
  }
  return false;
}

}  // namespace

std::string_view to_string(Coding coding) {
  if (coding == Coding::kIdentity) return "identity";
  return coding == Coding::kGzip ? "gzip" : "deflate";
}

Coding preferred_coding(std::string_view accept_encoding) {
  Coding best = Coding::kIdentity;
  double best_weight = 0;
  for (const auto range : std::views::split(accept_encoding, ',')) {
    const std::string_view item(range);
    double weight = 1;
    if (const size_t equals = item.find('='); equals != std::string_view::npos) {
      const std::string_view number = trim(item.substr(equals + 1));
      std::from_chars(number.begin(), number.end(), weight);
    }
    const std::string_view name = trim(item.substr(0, item.find(';')));
    for (const Coding coding : {Coding::kIdentity, Coding::kGzip, Coding::kDeflate}) {
      if (weight > best_weight && equal_ignoring_case(name, to_string(coding))) {
        best = coding;
        best_weight = weight;
      }
    }
  }
  return best;
}

Buffer compress(std::span<const Buffer> parts, Coding coding) {
  z_stream stream{};
  const int window = MAX_WBITS + (coding == Coding::kGzip ? kGzipFraming : 0);
  // Many clients ask for gzip without meaning to, and tensors hardly shrink: spend little on it.
  check_start(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY));
  const Ending ending(&stream, deflateEnd);
  size_t size = 0;
  for (const Buffer& part : parts) size += part.size();
  const Buffer out = Buffer::allocate(deflateBound(&stream, size));
  size_t used = 0;
  for (const Buffer& part : parts) {
    set_input(stream, part.view());
    while (stream.avail_in > 0) {
      RATEIO_CHECK(write_into(stream, out, used, [&] { return deflate(&stream, Z_NO_FLUSH); }) ==
                   Z_OK);
    }
  }
  while (write_into(stream, out, used, [&] { return deflate(&stream, Z_FINISH); }) == Z_OK) {
  }
  return out.slice(0, used);
}

Result<Buffer> decompress(std::string_view bytes, Bytes limit) {
  z_stream stream{};
  check_start(inflateInit2(&stream, MAX_WBITS + kEitherFraming));
  const Ending ending(&stream, inflateEnd);
  set_input(stream, bytes);
  // One byte of room past the limit tells a body that fills it from one that passes it.
  const Buffer first = Buffer::allocate(std::min(limit.count + 1, 4 * bytes.size() + 1024));
  size_t used = 0;
  const bool is_whole = RATEIO_TRY(inflate_into(stream, first, used));
  if (is_whole && used <= limit.count) return first.slice(0, used);

  // The rest is counted before it is kept, so that a body which passes the limit takes no memory.
  z_stream trial{};
  check_start(inflateCopy(&trial, &stream));
  const Ending trial_ending(&trial, inflateEnd);
  const Buffer scratch = Buffer::allocate(size_t{64} << 10);
  size_t size = used;
  for (bool is_counted = is_whole; !is_counted && size <= limit.count;) {
    size_t part = 0;
    is_counted = RATEIO_TRY(inflate_into(trial, scratch, part));
    size += part;
  }
  if (size > limit.count) {
    return fail(Code::kTooLarge,
                "the body inflates to more than the limit of {} (limits.request_size)",
                to_string(limit));
  }
  const Buffer out = Buffer::allocate(size + 1);
  std::ranges::copy(first.view(), out.data());
  std::ignore = RATEIO_TRY(inflate_into(stream, out, used));
  return out.slice(0, used);
}

}  // namespace rateio::net
