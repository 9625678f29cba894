<?xml version="1.0" encoding="UTF-8" ?>
<!-- Makes a call, plays audio.ulaw to the address and port that the answer names, and hangs up. -->
<scenario name="caller">
  <send retrans="500"><![CDATA[
    INVITE sip:callee@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/UDP [local_ip]:[local_port];rport;branch=[branch]
    From: <sip:caller@[local_ip]>;tag=caller[call_number]
    To: <sip:callee@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Max-Forwards: 70
    Contact: <sip:caller@[local_ip]:[local_port]>
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=caller 1 1 IN IP4 [local_ip]
    s=-
    c=IN IP4 [local_ip]
    t=0 0
    m=audio [rtpstream_audio_port] RTP/AVP 0
  ]]></send>
  <recv response="200"/>
  <send><![CDATA[
    ACK sip:callee@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/UDP [local_ip]:[local_port];rport;branch=[branch]
    From: <sip:caller@[local_ip]>;tag=caller[call_number]
    To: <sip:callee@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 1 ACK
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
  <nop><action><exec rtp_stream="audio.ulaw,1,0"/></action></nop>
  <pause milliseconds="1000"/>
  <send retrans="500"><![CDATA[
    BYE sip:callee@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/UDP [local_ip]:[local_port];rport;branch=[branch]
    From: <sip:caller@[local_ip]>;tag=caller[call_number]
    To: <sip:callee@[remote_ip]>[peer_tag_param]
    Call-ID: [call_id]
    CSeq: 2 BYE
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
  <recv response="200"/>
</scenario>
