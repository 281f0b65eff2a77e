#include "engine/sandbox/channel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>

namespace rateio::engine::sandbox {
namespace {

constexpr size_t kReadAtOnce = size_t{64} << 10;

struct Header {
  uint64_t head_size = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// A message for sendmsg() or recvmsg(), with room for one descriptor.
struct Parcel {
  Parcel(char* data, size_t size) : bytes{data, size} {}

  iovec bytes;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &bytes,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

std::string framed(const Encoded& message, uint64_t offset) {
  const Header header{message.head.size(), offset, message.size};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + message.head;
}

// Through the kernel rather than a mapping, so that the server holds none of these pages.
Result<> write_tensors(int file, const Encoded& message, uint64_t offset) {
  static constinit std::array<char, kAlignment> zeros{};
  std::vector<iovec> parts;
  for (const Buffer& bytes : message.tensors) {
    if (!bytes.empty()) parts.push_back({bytes.data(), bytes.size()});
    if (const size_t gap = aligned(bytes.size()) - bytes.size())
      parts.push_back({zeros.data(), gap});
  }
  for (std::span rest(parts); !rest.empty();) {
    const ssize_t written =
        pwritev(file, rest.data(), static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX)),
                static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) {
      return fail(Code::kInternal, "cannot write to shared memory: {}", std::strerror(errno));
    }
    offset += written;
    for (auto left = static_cast<size_t>(written); left > 0;) {
      iovec& part = rest.front();
      const size_t done = std::min(left, part.iov_len);
      part = {static_cast<char*>(part.iov_base) + done, part.iov_len - done};
      if (part.iov_len == 0) rest = rest.subspan(1);
      left -= done;
    }
  }
  return {};
}

}  // namespace

Result<Descriptor> make_shared_file(const char* name, Bytes size) {
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(size.count)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return fail(Code::kUnavailable, "cannot make shared memory: {}", std::strerror(errno));
  }
  return file;
}

Result<> Channel::send(const Encoded& message, uint64_t offset) {
  if (message.head.size() > kLargestHead.count) {
    return fail(Code::kTooLarge,
                "a message takes {} beside its tensors, and a worker's limit is {}",
                to_string(Bytes{message.head.size()}), to_string(kLargestHead));
  }
  RATEIO_TRY(write_tensors(outgoing_.get(), message, offset));
  const std::string bytes = framed(message, offset);
  const std::scoped_lock lock(mutex_);
  unsent_ += bytes;
  flush_locked();
  return {};
}

void Channel::flush() {
  const std::scoped_lock lock(mutex_);
  flush_locked();
}

void Channel::flush_locked() {
  while (!unsent_.empty()) {
    const ssize_t sent = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    // Whoever receives will notice a closed socket.
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) unsent_.erase(0, sent);
  }
}

bool Channel::is_backed_up() {
  const std::scoped_lock lock(mutex_);
  return !unsent_.empty();
}

Result<> Channel::send_with(const Encoded& message, int descriptor) {
  std::string bytes = framed(message, 0);
  Parcel parcel(bytes.data(), bytes.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&parcel.message);
  *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  if (std::cmp_equal(sendmsg(socket_.get(), &parcel.message, MSG_NOSIGNAL), bytes.size()))
    return {};
  return fail(Code::kInternal, "cannot pass a descriptor: {}", std::strerror(errno));
}

bool Channel::receive(Descriptor* passed) {
  arrived_.erase(0, std::exchange(consumed_, 0));
  std::array<char, kReadAtOnce> bytes;
  Parcel parcel(bytes.data(), bytes.size());
  if (passed == nullptr) parcel.message.msg_controllen = 0;
  const ssize_t size = recvmsg(socket_.get(), &parcel.message, MSG_CMSG_CLOEXEC);
  if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
  arrived_.append(bytes.data(), size);
  const cmsghdr* rights = CMSG_FIRSTHDR(&parcel.message);
  if (passed != nullptr && rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(int));
    *passed = Descriptor(number);
  }
  return true;
}

Result<std::optional<Channel::Frame>> Channel::next() {
  const std::string_view rest = std::string_view(arrived_).substr(consumed_);
  if (rest.size() < sizeof(Header)) return std::nullopt;
  const auto header = load_element<Header>(rest, 0);
  if (header.head_size > kLargestHead.count) {
    return fail(Code::kTooLarge, "a message of more than {}", to_string(kLargestHead));
  }
  if (rest.size() - sizeof(Header) < header.head_size) return std::nullopt;
  consumed_ += sizeof(Header) + header.head_size;
  return Frame{rest.substr(sizeof(Header), header.head_size), header.offset, header.size};
}

Result<Buffer> copy_tensors(int file, const Channel::Frame& frame) try {
  Buffer copy = Buffer::allocate(frame.size);
  for (size_t done = 0; done < copy.size();) {
    const ssize_t size = pread(file, copy.data() + done, copy.size() - done,
                               static_cast<off_t>(frame.offset + done));
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) return fail(Code::kInternal, "tensors beyond its shared memory");
    done += size;
  }
  return copy;
} catch (const std::bad_alloc&) {
  return fail(Code::kInternal, "more tensors than the server has memory for");
}

}  // namespace rateio::engine::sandbox
