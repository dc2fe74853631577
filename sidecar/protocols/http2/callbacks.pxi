# What libnghttp2 calls while it reads and packs frames. Each only takes notes on the Session.


cdef int _on_begin_frame(nghttp2_session *_, const nghttp2_frame_hd *frame, void *owner) except -902:
    cdef Session session = <Session>owner
    session._overhead += 1
    if frame.type == NGHTTP2_CONTINUATION:
        return 0
    session._reading = session._block = None
    if frame.type == NGHTTP2_DATA and frame.length > 0:
        session._overhead -= FRAME_EARNINGS
    return 0


cdef int _on_begin_block(nghttp2_session *_, const nghttp2_frame *frame, void *owner) except -902:
    cdef Session session = <Session>owner
    cdef Stream stream = session._streams.get(frame.hd.stream_id)
    if stream is None and session._server:
        stream = session._open(frame.hd.stream_id)
    if stream is not None and frame.hd.type == NGHTTP2_HEADERS:
        session._overhead -= FRAME_EARNINGS
        session._reading, session._block = stream, Block.__new__(Block)
    return 0


cdef int _on_field(
    nghttp2_session *_, const nghttp2_frame *frame, nghttp2_rcbuf *name, nghttp2_rcbuf *value, uint8_t flags,
    void *owner,
) except -902:
    cdef Block block = (<Session>owner)._block
    if block is not None:
        block._add_decoded(name, value, flags)
    return 0


cdef int _on_bad_field(
    nghttp2_session *_, const nghttp2_frame *frame, nghttp2_rcbuf *name, nghttp2_rcbuf *value, uint8_t flags,
    void *owner,
) except -902:
    """Resets the stream. Left to themselves, some versions pass the message on without the field."""
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE


cdef int _on_data(
    nghttp2_session *raw, uint8_t flags, int32_t id, const uint8_t *data, size_t size, void *owner
) except -902:
    cdef Session session = <Session>owner
    cdef Stream stream = session._streams.get(id)
    _check(nghttp2_session_consume_connection(raw, size))
    if stream is None:
        return 0
    if stream.owed == 0:
        session._owing.append(stream)
    stream.owed += size
    events = session._events(stream)
    if not events.data:
        events.data = data[:size]
        return 0
    if events._chunks is None:
        events._chunks = bytearray(events.data)
    return _extend(events._chunks, data, size)


cdef int _on_block(Session session, Stream stream, Block block) except -1:
    events = session._events(stream)
    if stream.has_head:
        events.trailers = block
    elif session._server or block.status >= 200 or block.oversize:
        stream.has_head = True
        events.head = block
    elif stream.interim < MAX_INTERIM:
        stream.interim += 1
        events.interim = [*(events.interim or ()), block]
    return 0


cdef int _on_frame(nghttp2_session *_, const nghttp2_frame *frame, void *owner) except -902:
    cdef Session session = <Session>owner
    cdef Stream stream = None
    if frame.hd.type == NGHTTP2_HEADERS and session._reading is not None:
        stream = session._reading
        _on_block(session, stream, session._block)
        session._reading = session._block = None
    elif frame.hd.type == NGHTTP2_DATA:
        stream = session._streams.get(frame.hd.stream_id)
    elif frame.hd.type == NGHTTP2_SETTINGS:
        session.greeted = True
    elif frame.hd.type == NGHTTP2_PING:
        session._pings.append((frame.ping.opaque_data[:8], frame.hd.flags & NGHTTP2_FLAG_ACK != 0))
    elif frame.hd.type == NGHTTP2_GOAWAY:
        session.goaway = frame.goaway.error_code
        session.goaways += 1
        if frame.goaway.opaque_data_len:
            session.goaway_data = frame.goaway.opaque_data[:frame.goaway.opaque_data_len]
    if stream is not None and frame.hd.flags & NGHTTP2_FLAG_END_STREAM:
        stream.remote_ended = True
        session._events(stream).ended = True
    return 0


cdef int _on_frame_sent(nghttp2_session *_, const nghttp2_frame *frame, void *owner) except -902:
    cdef Session session = <Session>owner
    cdef Stream stream = session._streams.get(frame.hd.stream_id)
    if frame.hd.type == NGHTTP2_GOAWAY:
        session.error = session.error or frame.goaway.error_code
    elif stream is None:
        pass
    elif frame.hd.type == NGHTTP2_RST_STREAM:
        if not stream.reset:  # so the library did it
            session._events(stream).malformed = True
    elif frame.hd.type == NGHTTP2_HEADERS or frame.hd.type == NGHTTP2_DATA:
        stream.head_sent = True
        session.frames_sent += 1
        session._overhead -= FRAME_EARNINGS
        if frame.hd.flags & NGHTTP2_FLAG_END_STREAM:
            stream.ended = True
            session._note_backlog(stream)
            session._drop_unwanted(stream)
    return 0


cdef int _on_close(nghttp2_session *_, int32_t id, uint32_t code, void *owner) except -902:
    cdef Session session = <Session>owner
    cdef Stream stream = session._streams.pop(id, None)
    if stream is None:
        return 0
    if stream is session._reading:
        session._reading = session._block = None
    session._wide_streams -= stream.wide
    session.widened -= stream.widened
    stream.remote_ended = stream.ended = True
    stream.unsent = None
    session._note_backlog(stream)
    if stream.yielded:
        session._yielded.remove(stream)
    events = session._events(stream)
    events.closed, events.code = True, code
    return 0


cdef ssize_t _read_body(
    nghttp2_session *raw, int32_t id, uint8_t *frame, size_t room, uint32_t *flags, nghttp2_data_source *_,
    void *owner,
) except -902:
    cdef Session session = <Session>owner
    cdef Stream stream = session._streams[id]
    cdef size_t unsent = 0 if stream.unsent is None else len(stream.unsent)
    cdef size_t size = min(unsent, room)
    if stream.ended or not (size or stream.ending):
        return NGHTTP2_ERR_DEFERRED
    if size:
        if stream.turn >= TURN_BYTES:
            if not stream.yielded:
                stream.yielded = True
                session._yielded.append(stream)
            return NGHTTP2_ERR_DEFERRED
        stream.turn += size
        memcpy(frame, PyByteArray_AS_STRING(stream.unsent), size)
        del stream.unsent[:size]
        stream.progressed = True
        session._note_backlog(stream)
        if stream.congested and unsent - size <= session._congested_bytes():
            stream.congested = False
            session._events(stream).drained = True
    if stream.ending and size == unsent:
        flags[0] |= NGHTTP2_DATA_FLAG_EOF
        if stream.trailers is not None:
            flags[0] |= NGHTTP2_DATA_FLAG_NO_END_STREAM
            _check(nghttp2_submit_trailer(raw, id, stream.trailers._fields, stream.trailers._count))
    return size


# It makes a dozen small blocks for each request, for which Python's allocator is the quicker.
cdef void *_malloc(size_t size, void *_) noexcept:
    return PyMem_Malloc(size)


cdef void _free(void *memory, void *_) noexcept:
    PyMem_Free(memory)


cdef void *_calloc(size_t count, size_t size, void *_) noexcept:
    return PyMem_Calloc(count, size)


cdef void *_realloc(void *memory, size_t size, void *_) noexcept:
    return PyMem_Realloc(memory, size)


cdef nghttp2_mem _memory
_memory.malloc, _memory.free, _memory.calloc, _memory.realloc = _malloc, _free, _calloc, _realloc

cdef nghttp2_data_provider _body
_body.read_callback = _read_body

cdef nghttp2_session_callbacks *_callbacks
_check(nghttp2_session_callbacks_new(&_callbacks))
nghttp2_session_callbacks_set_on_begin_frame_callback(_callbacks, _on_begin_frame)
nghttp2_session_callbacks_set_on_begin_headers_callback(_callbacks, _on_begin_block)
nghttp2_session_callbacks_set_on_header_callback2(_callbacks, _on_field)
nghttp2_session_callbacks_set_on_invalid_header_callback2(_callbacks, _on_bad_field)
nghttp2_session_callbacks_set_on_data_chunk_recv_callback(_callbacks, _on_data)
nghttp2_session_callbacks_set_on_frame_recv_callback(_callbacks, _on_frame)
nghttp2_session_callbacks_set_on_frame_send_callback(_callbacks, _on_frame_sent)
nghttp2_session_callbacks_set_on_stream_close_callback(_callbacks, _on_close)

cdef nghttp2_option *_options
_check(nghttp2_option_new(&_options))
nghttp2_option_set_no_auto_window_update(_options, 1)
nghttp2_option_set_no_auto_ping_ack(_options, 1)
nghttp2_option_set_max_send_header_block_length(_options, 4 * MAX_BLOCK_BYTES)
# gRPC servers send messages such as "not found: " as they are.
nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(_options, 1)
set_flood_limits(_options, MAX_CONTINUATIONS)
