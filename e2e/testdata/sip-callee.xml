<?xml version="1.0" encoding="UTF-8" ?>
<!-- Takes a call, and asks for its media at the Service's address, on this pod's own media port. -->
<scenario name="callee">
  <recv request="INVITE"/>
  <send retrans="500"><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:];tag=callee[call_number]
    [last_Call-ID:]
    [last_CSeq:]
    Contact: <sip:callee@[service_ip]>
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=callee 1 1 IN IP4 [service_ip]
    s=-
    c=IN IP4 [service_ip]
    t=0 0
    m=audio [media_port] RTP/AVP 0
  ]]></send>
  <recv request="ACK"/>
  <recv request="BYE"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Length: 0
  ]]></send>
</scenario>
