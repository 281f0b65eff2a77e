// HTTP's gzip and deflate content codings.
#pragma once

#include <span>
#include <string_view>

#include "base/buffer.h"
#include "base/error.h"
#include "base/units.h"

namespace rateio::net {

enum class Coding { kIdentity, kGzip, kDeflate };

std::string_view to_string(Coding coding);

// The coding that an Accept-Encoding header likes best.
Coding preferred_coding(std::string_view accept_encoding);

// Requires a coding other than kIdentity, and parts of less than 4 GiB each.
Buffer compress(std::span<const Buffer> parts, Coding coding);

// Reads gzip or zlib framing. Stops with kTooLarge as soon as the result passes `limit`.
Result<Buffer> decompress(std::string_view bytes, Bytes limit);

}  // namespace rateio::net
